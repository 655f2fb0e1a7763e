//! What can go wrong.

use crate::Isa;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a model did not load or a request did not finish. Each message says what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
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
    Invalid { name: &'static str, problem: String },
    /// The schema or grammar cannot be enforced.
    #[error("the output cannot be constrained: {0}")]
    Constraint(String),
    #[error("this CPU cannot run {0}; it can run {names}", names = supported_isas())]
    UnsupportedIsa(Isa),
    /// Strict mode met a projection with float weights.
    #[error(
        "strict mode needs a quantized kernel for every projection, but layer {layer} has {layout} weights"
    )]
    NotQuantized { layer: usize, layout: &'static str },
    #[error("the model needs {} MB with a context of {context} tokens, but {} MB are available; {advice}", needed / 1_000_000, available / 1_000_000, advice = memory_advice(*fitting_context))]
    OutOfMemory { needed: usize, available: usize, context: usize, fitting_context: usize },
    #[error("the prompt has {}{tokens} tokens, but the context holds {context}; shorten it", if *at_least { "at least " } else { "" })]
    PromptTooLong { tokens: usize, at_least: bool, context: usize },
    #[error("the prompt is empty, and this model has no BOS token to start from")]
    EmptyPrompt,
    #[error("token id {id} is outside the model's vocabulary of {vocabulary}")]
    UnknownToken { id: u32, vocabulary: usize },
    #[error("this model has no chat template; give it one, or send it plain text")]
    NoChatTemplate,
    #[error("a value in {place} is NaN or too large; the model's weights are probably damaged")]
    NotFinite { place: String },
    #[error("{waiting} requests are waiting already; try again shortly")]
    Busy { waiting: usize },
    /// The system refused a thread or memory.
    #[error("the system refused a resource: {0}")]
    System(#[source] std::io::Error),
    /// A bug in this crate ended the request.
    #[error("the engine failed unexpectedly; please report this")]
    Internal,
}

impl Error {
    pub(crate) fn invalid(name: &'static str, problem: impl Into<String>) -> Self {
        Self::Invalid { name, problem: problem.into() }
    }

    pub(crate) fn text(cause: trefoil_text::Error) -> Self {
        Self::Text(cause.into())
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
