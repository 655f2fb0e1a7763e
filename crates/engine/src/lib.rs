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
//! - A [`Sequence`] keeps its cache between turns, and offers single steps.
//! - A [`Receipt`] records a run, and [`receipt::Verifier`] checks it on any machine.
//!
//! Logits are the same bits for every instruction set, thread count and batch, so a seeded request
//! gets the same reply on any CPU and under any load.
//!
//! The crate prints nothing, reports through `tracing`, and uses no global thread pool.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod budget;
mod cache;
mod constraint;
mod crew;
mod engine;
mod error;
mod fingerprint;
mod generate;
mod head;
mod info;
mod logprobs;
mod machine;
pub mod measure;
mod memory;
mod model;
mod options;
mod profile;
mod prompt;
pub mod receipt;
mod repack;
mod sampler;
mod sampling;
mod sequence;
mod source;
mod sync;
mod tiling;
mod track;
mod transformer;
mod work;

pub use constraint::Constraint;
pub use error::{Error, Result};
pub use generate::{
    Canceller, Event, Finish, FinishReason, Generation, Request, Stats, Timing, Usage,
};
pub use info::{Info, Shape, TensorInfo};
pub use logprobs::Logprobs;
pub use memory::available_memory;
pub use model::{LazyModel, Model};
pub use options::{ModelOptions, Template, TernaryKernel};
pub use prompt::{Conversation, Prompt};
pub use receipt::Receipt;
pub use sampling::Sampling;
pub use sequence::Sequence;
pub use trefoil_kernels::{Isa, UnknownIsa};
pub use trefoil_text::Message;
