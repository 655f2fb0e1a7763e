//! Requests to `/tokenize` and `/detokenize`, and their answers.

use serde::Deserialize;
use serde_json::{Value, json};
use trefoil::{Conversation, Model};

use super::json::{self, Object, check_text_size};
use super::unsupported::{self, CONVERSATION_FIELDS};
use super::{conversation, messages};
use crate::error::{ApiError, ApiResult};

/// A checked request to either route.
pub(crate) struct Tokenizing {
    pub(crate) model: Option<String>,
    input: Input,
}

enum Input {
    Text { text: String, with_bos: bool, parse_special: bool },
    Chat(Box<Conversation>),
    Ids(Vec<u32>),
}

#[derive(Deserialize)]
struct SharedFields {
    model: Option<String>,
    #[serde(default)]
    parse_special: bool,
}

/// A text under vLLM's name.
#[derive(Deserialize)]
struct PromptFields {
    prompt: String,
}

/// A text under llama.cpp's name.
#[derive(Deserialize)]
struct ContentFields {
    content: String,
}

/// One switch, under vLLM's name and llama.cpp's. If both are sent, the text's own counts.
#[derive(Deserialize)]
struct BosFields {
    add_special_tokens: Option<bool>,
    add_special: Option<bool>,
}

#[derive(Deserialize)]
struct IdFields {
    tokens: Vec<u32>,
}

pub(crate) fn tokenize(body: &Object) -> ApiResult<Tokenizing> {
    let SharedFields { model, parse_special } = json::read(body)?;
    let text = |name, text: String, with_bos| -> ApiResult<Input> {
        check_text_size(name, &text)?;
        Ok(Input::Text { text, with_bos, parse_special })
    };
    if json::given(body, "messages").is_some() {
        let input = Input::Chat(messages::read(body)?.into());
        unsupported::refuse(body, CONVERSATION_FIELDS)?;
        return Ok(Tokenizing { model, input });
    }
    let BosFields { add_special_tokens, add_special } = json::read(body)?;
    let input = if json::given(body, "content").is_some() {
        let ContentFields { content } = json::read(body)?;
        text("content", content, add_special.or(add_special_tokens).unwrap_or(false))?
    } else {
        let PromptFields { prompt } = json::read(body)?;
        text("prompt", prompt, add_special_tokens.or(add_special).unwrap_or(true))?
    };
    unsupported::refuse(body, &["add_special_tokens", "parse_special"])?;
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
            Input::Text { text, with_bos, parse_special } => {
                let ids = if parse_special {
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
