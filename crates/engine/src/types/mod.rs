//! Plain data that every other layer speaks in: options, requests, events, receipts and errors.

mod cancel;
mod constraint;
mod error;
mod event;
pub(crate) mod fingerprint;
mod finish_reason;
mod logprobs;
mod options;
pub(crate) mod permits;
mod prompt;
pub(crate) mod receipt;
mod request;
mod retrieval;
mod sampling;
mod shape;
mod stats;
pub(crate) mod sync;
mod task;

pub use self::cancel::Canceller;
pub use self::constraint::Constraint;
pub use self::error::{Error, Result};
pub use self::event::{Event, Finish, Timing, Usage};
pub use self::finish_reason::FinishReason;
pub use self::logprobs::Logprobs;
pub use self::options::{ModelOptions, Template, TernaryKernel};
pub use self::prompt::{Conversation, Prompt, ReplyForm};
pub use self::request::Request;
pub use self::retrieval::{EmbedRequest, Embeddings, Ranked, Ranking, RerankRequest};
pub use self::sampling::Sampling;
pub use self::shape::Shape;
pub use self::stats::Stats;
pub use self::task::Task;
