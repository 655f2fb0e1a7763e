//! Trefoil runs ternary (BitNet b1.58) and other quantized language models on CPUs.
//!
//! ```
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/tiny/relu2-i2_s.gguf");
//! let model = trefoil::Model::load(path)?; // a GGUF file, a model folder or a hub name
//! let request = trefoil::Request::text("It is a truth universally acknowledged, that");
//! for piece in model.generate(request.max_tokens(20))?.text() {
//!     print!("{}", piece?);
//! }
//! # Ok::<(), trefoil::Error>(())
//! ```
//!
//! - A [`Model`] is shared freely between threads, and batches their requests together.
//! - [`Model::generate`] takes a [`Request`] and yields [`Event`]s.
//! - With a [`ReplyForm`], a chat's reply also comes as [`Part`]s: thought, answer and tool calls.
//! - [`Model::embed`] and [`Model::rerank`] serve retrieval.
//! - A [`Sequence`] keeps its cache between turns, and offers single steps.
//! - A [`Receipt`] records a run, and [`receipt::Verifier`] checks it on any machine.
//!
//! Logits are the same bits for every instruction set, thread count and batch, so a seeded request
//! gets the same reply on any CPU and under any load.
//!
//! The crate prints nothing, reports through `tracing`, and uses no global thread pool unless
//! [`ModelOptions::share_threads`] asks for one.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod api;
mod exec;
mod forward;
mod loaded;
pub mod measure;
pub mod receipt;
mod sample;
mod schedule;
mod state;
mod types;

pub use api::{Generation, Info, LazyModel, Model, Outline, Sequence, TensorInfo};
pub use exec::memory::available_memory;
pub use receipt::Receipt;
pub use trefoil_kernels::{Isa, UnknownIsa};
pub use trefoil_text::{Infill, Message, Part, ToolCall};
pub use types::{
    Canceller, Constraint, Conversation, EmbedRequest, Embeddings, Error, Event, Finish,
    FinishReason, Logprobs, ModelOptions, Prompt, Ranked, Ranking, ReplyForm, Request,
    RerankRequest, Result, Sampling, Shape, Stats, Task, Template, TernaryKernel, Timing, Usage,
};
