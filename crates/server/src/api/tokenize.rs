//! Requests to `/tokenize` and `/detokenize`, and their answers.

use serde::Deserialize;
use serde_json::{Value, json};
use trefoil::{Conversation, Model};

use super::json::{self, Object};
use super::unsupported::{self, CONVERSATION_FIELDS};
use super::{conversation, messages};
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

/// A checked request to either route.
pub(crate) struct Tokenizing {
    pub(crate) model: Option<String>,
    input: Input,
}

enum Input {
    Text { text: String, with_bos: bool, parses_special: bool },
    Chat(Box<Conversation>),
    Ids(Vec<u32>),
}

#[derive(Deserialize)]
struct SharedFields {
    model: Option<String>,
    #[serde(default)]
    parse_special: bool,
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

#[derive(Deserialize)]
struct IdFields {
    tokens: Vec<u32>,
}

pub(crate) fn tokenize(body: &Object) -> ApiResult<Tokenizing> {
    let SharedFields { model, parse_special } = json::read(body)?;
    let text = |name, text: String, with_bos| {
        check_size(name, &text).map(|()| Input::Text {
            text,
            with_bos,
            parses_special: parse_special,
        })
    };
    let has = |name| body.get(name).is_some_and(|value| !value.is_null());
    let (input, supported) = if has("messages") {
        (Input::Chat(messages::read(body)?.into()), CONVERSATION_FIELDS)
    } else if has("content") {
        let ContentFields { content, add_special } = json::read(body)?;
        (text("content", content, add_special.unwrap_or(false))?, &["parse_special"][..])
    } else {
        let PromptFields { prompt, add_special_tokens: with_bos } = json::read(body)?;
        (
            text("prompt", prompt, with_bos.unwrap_or(true))?,
            &["add_special_tokens", "parse_special"][..],
        )
    };
    unsupported::refuse(body, supported)?;
    Ok(Tokenizing { model, input })
}

pub(crate) fn detokenize(body: &Object) -> ApiResult<Tokenizing> {
    let SharedFields { model, .. } = json::read(body)?;
    let IdFields { tokens } = json::read(body)?;
    Ok(Tokenizing { model, input: Input::Ids(tokens) })
}

impl Tokenizing {
    pub(crate) fn run(self, model: &Model, vocabulary: usize) -> ApiResult<Value> {
        let tokens = match self.input {
            Input::Text { text, with_bos, parses_special } => {
                let ids = if parses_special {
                    model.tokenize_special(&text)
                } else {
                    model.tokenize(&text)
                };
                let ids = ids.map_err(|error| ApiError::from_engine(&error, "prompt"))?;
                let first = model.bos().filter(|bos| with_bos && ids.first() != Some(bos));
                let last = model.closing_token().filter(|_| with_bos);
                first.into_iter().chain(ids).chain(last).collect()
            }
            Input::Chat(chat) => model
                .encode(&conversation::prompt(*chat, model)?)
                .map_err(|error| ApiError::from_engine(&error, "messages"))?,
            Input::Ids(ids) => {
                if let Some(id) = ids.iter().find(|&&id| id as usize >= vocabulary) {
                    return Err(ApiError::invalid(
                        "tokens",
                        format!("must be below {vocabulary}, not {id}"),
                    ));
                }
                // Under llama.cpp's name and vLLM's.
                let text = model.detokenize_special(&ids);
                return Ok(json!({ "content": text, "prompt": text }));
            }
        };
        Ok(json!({ "count": tokens.len(), "tokens": tokens }))
    }
}
