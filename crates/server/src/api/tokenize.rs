//! A request to `/tokenize`.

use serde::Deserialize;
use trefoil::{Conversation, Model};

use super::json::{self, Object};
use super::unsupported::{self, CONVERSATION_FIELDS};
use super::{messages, tools};
use crate::error::{ApiError, ApiResult};

/// Tokenizing takes about a hundred times a text's size in memory.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// Refuses a text, in the field `name`, that is too large to tokenize.
pub(super) fn check_size(name: &str, text: &str) -> ApiResult<()> {
    if text.len() > MAX_TEXT_BYTES {
        let problem = format!("has {} bytes; the limit is {MAX_TEXT_BYTES}", text.len());
        return Err(ApiError::invalid(name, problem));
    }
    Ok(())
}

pub(crate) struct Tokenize {
    pub(crate) model: Option<String>,
    input: Input,
}

enum Input {
    Text { text: String, with_bos: bool },
    Chat(Conversation),
}

#[derive(Deserialize)]
struct ModelField {
    model: Option<String>,
}

/// A text under vLLM's names.
#[derive(Deserialize)]
struct PromptFields {
    prompt: String,
    add_special_tokens: Option<bool>,
}

/// A text under llama.cpp's names.
#[derive(Deserialize)]
struct ContentFields {
    content: String,
    add_special: Option<bool>,
}

impl Input {
    fn text(name: &str, text: String, with_bos: bool) -> ApiResult<Self> {
        check_size(name, &text)?;
        Ok(Self::Text { text, with_bos })
    }
}

impl Tokenize {
    pub(crate) fn parse(body: &Object) -> ApiResult<Self> {
        let has = |name| body.get(name).is_some_and(|value| !value.is_null());
        let (input, supported) = if has("messages") {
            let mut conversation = messages::read(body)?;
            (_, conversation.tools) = tools::read(body)?;
            (Input::Chat(conversation), CONVERSATION_FIELDS)
        } else if has("content") {
            let ContentFields { content, add_special } = json::read(body)?;
            (Input::text("content", content, add_special.unwrap_or(false))?, &[][..])
        } else {
            let PromptFields { prompt, add_special_tokens: with_bos } = json::read(body)?;
            (Input::text("prompt", prompt, with_bos.unwrap_or(true))?, &["add_special_tokens"][..])
        };
        unsupported::refuse(body, supported)?;
        let ModelField { model } = json::read(body)?;
        Ok(Self { model, input })
    }

    pub(crate) fn run(self, model: &Model) -> ApiResult<Vec<u32>> {
        match self.input {
            Input::Text { text, with_bos } => {
                let ids = model
                    .tokenize(&text)
                    .map_err(|error| ApiError::from_engine(&error, "prompt"))?;
                let [first, last] =
                    [model.bos(), model.closing_token()].map(|id| id.filter(|_| with_bos));
                Ok(first.into_iter().chain(ids).chain(last).collect())
            }
            Input::Chat(conversation) => model
                .encode(&messages::prompt(conversation, model)?)
                .map_err(|error| ApiError::from_engine(&error, "messages")),
        }
    }
}
