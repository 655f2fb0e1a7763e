//! What a response is to be made of, and in which shape.

use serde_json::Value;
use trefoil::{Model, Prompt, Request};

use super::cutoff::Cutoff;
use super::wire::unique_id;
use crate::archive::Archive;

/// An HTTP request, ready for the engine.
pub(crate) struct Plan {
    /// One for each prompt.
    pub(crate) requests: Vec<Request>,
    /// The choices for each of those. Usage counts their prompt once.
    pub(crate) n: usize,
    /// One for each prompt, or none.
    pub(crate) echoes: Vec<Echo>,
    pub(crate) cutoff: Option<Cutoff>,
    pub(crate) streams: bool,
    pub(crate) has_logprobs: bool,
    /// Whether the client wants receipts. The archive may want them anyway.
    pub(crate) shows_receipts: bool,
    pub(crate) archive: Option<Archive>,
    /// What the response is called.
    pub(crate) id: String,
    pub(crate) api: Api,
}

impl Plan {
    pub(super) fn choices(&self) -> usize {
        self.requests.len() * self.n
    }
}

/// The API in which a client asked, with what only its responses need.
pub(crate) enum Api {
    Chat {
        streams_usage: bool,
    },
    Completion {
        streams_usage: bool,
    },
    /// `repeated` has the request's fields that a response repeats.
    Responses {
        repeated: Value,
    },
    Anthropic,
    /// `fields` are the only ones wanted, by paths such as `timings/prompt_n`, if there are any.
    Infill {
        fields: Vec<String>,
    },
}

impl Api {
    /// A name for one of its responses.
    pub(crate) fn new_id(&self) -> String {
        unique_id(match self {
            Self::Chat { .. } => "chatcmpl-",
            Self::Completion { .. } => "cmpl-",
            Self::Responses { .. } => "resp_",
            Self::Anthropic => "msg_",
            Self::Infill { .. } => "infill-",
        })
    }

    /// The field to blame if the engine refuses the prompt.
    pub(crate) fn prompt_field(&self) -> &'static str {
        match self {
            Self::Chat { .. } | Self::Anthropic => "messages",
            Self::Completion { .. } => "prompt",
            Self::Responses { .. } => "input",
            Self::Infill { .. } => "input_prefix",
        }
    }

    /// The same for an answer's schema.
    pub(super) fn schema_field(&self) -> &'static str {
        match self {
            Self::Responses { .. } => "text.format",
            Self::Anthropic => "output_config.format",
            _ => "response_format",
        }
    }
}

/// A prompt, to be put before its reply.
pub(crate) struct Echo {
    pub(super) text: String,
    pub(super) first_token: u32,
}

impl Echo {
    pub(crate) fn new(prompt: &Prompt, ids: &[u32], model: &Model) -> Self {
        let text = match prompt {
            Prompt::Text(text) | Prompt::Special(text) => text.clone(),
            _ => model.detokenize_special(ids),
        };
        Self { text, first_token: ids[0] }
    }
}
