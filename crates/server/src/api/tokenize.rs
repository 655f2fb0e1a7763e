//! A request to `/tokenize`.

use trefoil::{Conversation, Model};

use super::form::Form;
use super::{Fields, messages};
use crate::error::{ApiError, ApiResult};

/// Tokenizing takes about a hundred times a text's size in memory.
const MAX_TEXT_BYTES: usize = 1 << 20;

pub(crate) struct Tokenize {
    pub(crate) model: Option<String>,
    input: Input,
}

enum Input {
    Text { text: String, with_bos: bool },
    Chat(Conversation),
}

impl Tokenize {
    pub(crate) fn parse(mut fields: Fields) -> ApiResult<Self> {
        let model = fields.optional("model")?;
        if fields.peek("messages").is_some() {
            let mut conversation = messages::parse(&mut fields)?;
            conversation.tools = Form::default().parse_tools(&mut fields)?;
            return Ok(Self { model, input: Input::Chat(conversation) });
        }
        // vLLM's names, and llama.cpp's, each with its default.
        let (name, bos_name, bos_default) = match fields.peek("content") {
            None => ("prompt", "add_special_tokens", true),
            Some(_) => ("content", "add_special", false),
        };
        let text: String = fields.required(name)?;
        if text.len() > MAX_TEXT_BYTES {
            let problem = format!("has {} bytes; the limit is {MAX_TEXT_BYTES}", text.len());
            return Err(ApiError::invalid(name, problem));
        }
        let with_bos = fields.optional(bos_name)?.unwrap_or(bos_default);
        Ok(Self { model, input: Input::Text { text, with_bos } })
    }

    pub(crate) fn run(self, model: &Model) -> ApiResult<Vec<u32>> {
        match self.input {
            Input::Text { text, with_bos } => {
                let ids = model
                    .tokenize(&text)
                    .map_err(|error| ApiError::from_engine(&error, "prompt"))?;
                Ok(model.bos().filter(|_| with_bos).into_iter().chain(ids).collect())
            }
            Input::Chat(conversation) => model
                .encode(&messages::prompt(conversation, model)?)
                .map_err(|error| ApiError::from_engine(&error, "messages")),
        }
    }
}
