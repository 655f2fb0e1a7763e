//! What can go wrong.

use trefoil_kernels::Isa;

use crate::types::{FinishReason, Task};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a model did not load or a request did not finish. Each message says what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model's files are missing, damaged or of an unsupported kind.
    #[error(transparent)]
    Load(Cause),
    /// The model could not be fetched from the hub.
    #[error(transparent)]
    Download(Cause),
    /// The text could not be tokenized, or the chat template refused the conversation.
    #[error(transparent)]
    Text(Cause),
    /// A setting is out of its range.
    #[error("{name} {problem}")]
    Invalid {
        /// The setting.
        name: &'static str,
        /// What it must be, and what it is.
        problem: String,
    },
    /// The schema or grammar cannot be enforced.
    #[error("the output cannot be constrained: {0}")]
    Constraint(String),
    /// The instruction set that was asked for is not among [`Isa::supported`].
    #[error("this CPU cannot run {0}; it can run {names}", names = supported_isas())]
    UnsupportedIsa(Isa),
    /// Strict mode met a projection with float weights.
    #[error(
        "strict mode needs a quantized kernel for every projection, but layer {layer} has {layout} weights"
    )]
    #[non_exhaustive]
    NotQuantized {
        /// Its layer.
        layer: usize,
        /// Its weight type, such as `f16`.
        layout: &'static str,
    },
    /// The weights and one full cache would not fit.
    #[error(
        "the model needs {} MB with a context of {context} tokens, but {} MB are available{}; {}",
        needed.div_ceil(1_000_000),
        available / 1_000_000,
        limit.map(|limit| format!(" under {limit}")).unwrap_or_default(),
        memory_advice(*fitting_context)
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// In bytes.
        needed: usize,
        /// In bytes.
        available: usize,
        /// The context that was tried.
        context: usize,
        /// The longest context that would fit, or 0.
        fitting_context: usize,
        /// The setting that allows no more, if it is not the machine's memory.
        limit: Option<&'static str>,
    },
    /// The prompt does not fit the context. It is never cut to fit.
    #[error(
        "the prompt has {}{tokens} tokens, but the context holds {context}; shorten it",
        if *at_least { "at least " } else { "" }
    )]
    #[non_exhaustive]
    PromptTooLong {
        /// The prompt's tokens.
        tokens: usize,
        /// Whether that is only a lower bound, from a text too long to be worth tokenizing.
        at_least: bool,
        /// The most tokens that fit.
        context: usize,
    },
    /// There is no token to start from.
    #[error("the prompt is empty, and this model has no BOS token to start from")]
    EmptyPrompt,
    /// A prompt or a bias names a token that the model does not have.
    #[error("token id {id} is outside the model's vocabulary of {vocabulary}")]
    #[non_exhaustive]
    UnknownToken {
        /// The token.
        id: u32,
        /// How many tokens there are.
        vocabulary: usize,
    },
    /// A conversation was sent to a model that only continues text.
    #[error("this model has no chat template; give it one, or send it plain text")]
    NoChatTemplate,
    /// The computation met a NaN or an overflow.
    #[error("a value in {place} is NaN or too large; the model's weights are probably damaged")]
    #[non_exhaustive]
    NotFinite {
        /// Such as `layer 3`.
        place: String,
    },
    /// The queue is full. See [`crate::ModelOptions::max_waiting`].
    #[error("{waiting} requests are waiting already; try again shortly")]
    #[non_exhaustive]
    Busy {
        /// The requests in the queue.
        waiting: usize,
    },
    /// The system refused a thread or memory.
    #[error("the system refused a resource: {0}")]
    System(#[source] std::io::Error),
    /// A bug in this crate ended the request.
    #[error("the engine failed unexpectedly; please report this")]
    Internal,
    /// The model was asked for what it cannot do. See [`crate::Model::tasks`].
    #[error("this model cannot {asked}; it is made to {made_for}")]
    #[non_exhaustive]
    WrongTask {
        /// What was asked for.
        asked: Task,
        /// What it does.
        made_for: Task,
    },
    /// One of the inputs to embed, or of the documents to rerank, is at fault.
    #[error("input {index}: {cause}")]
    #[non_exhaustive]
    Input {
        /// Its place in the request, from 0.
        index: usize,
        /// What is wrong with it.
        cause: Box<Error>,
    },
    /// An input, or a document with its query, does not fit the context.
    #[error(
        "it comes to {tokens} tokens, but the limit is {limit}; split it, or ask to truncate it"
    )]
    #[non_exhaustive]
    InputTooLong {
        /// Its tokens, with those that the model adds.
        tokens: usize,
        /// The context.
        limit: usize,
    },
    /// Embedding or reranking was cancelled, or its deadline passed. A reply has a
    /// [`crate::Finish`] instead.
    #[error("the request ended early: {}", .0.name())]
    Interrupted(FinishReason),
    /// One of the model's files was written over in place. See [`crate::Model::check_files`].
    #[error(
        "{} was written over or cut short while in use; load it again, and replace a model by renaming (mv), not by cp",
        .0.display()
    )]
    FileChanged(std::path::PathBuf),
}

impl Error {
    pub(crate) fn invalid(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Invalid { name, problem: problem.into() }
    }

    pub(crate) fn in_input(self, index: usize) -> Self {
        Self::Input { index, cause: Box::new(self) }
    }

    pub(crate) fn text(cause: trefoil_text::Error) -> Self {
        match cause {
            trefoil_text::Error::NoThread(why) => Self::System(std::io::Error::other(why)),
            other => Self::Text(other.into()),
        }
    }
}

fn supported_isas() -> String {
    Isa::supported().map(Isa::name).collect::<Vec<_>>().join(", ")
}

fn memory_advice(fitting_context: usize) -> String {
    match fitting_context {
        0 => "free some memory or use a smaller model".to_owned(),
        tokens => format!("a context of {tokens} would fit (--ctx {tokens})"),
    }
}
