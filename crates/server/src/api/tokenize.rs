//! A request to `/tokenize`.

use trefoil::{Conversation, Model};

use super::form::Form;
use super::{Fields, messages, unsupported};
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

impl Input {
    fn chat(fields: &mut Fields) -> ApiResult<Self> {
        let mut conversation = messages::parse(fields)?;
        conversation.tools = Form::default().parse_tools(fields)?;
        Ok(Self::Chat(conversation))
    }

    fn text(fields: &mut Fields, name: &str, bos_name: &str, bos_default: bool) -> ApiResult<Self> {
        let text: String = fields.required(name)?;
        if text.len() > MAX_TEXT_BYTES {
            let problem = format!("has {} bytes; the limit is {MAX_TEXT_BYTES}", text.len());
            return Err(ApiError::invalid(name, problem));
        }
        Ok(Self::Text { text, with_bos: fields.optional(bos_name)?.unwrap_or(bos_default) })
    }
}

impl Tokenize {
    pub(crate) fn parse(mut fields: Fields) -> ApiResult<Self> {
        let input = match (fields.peek("messages"), fields.peek("content")) {
            (Some(_), _) => Input::chat(&mut fields)?,
            // vLLM's names, and llama.cpp's, each with its default.
            (None, None) => Input::text(&mut fields, "prompt", "add_special_tokens", true)?,
            (None, Some(_)) => Input::text(&mut fields, "content", "add_special", false)?,
        };
        unsupported::refuse(&mut fields)?;
        Ok(Self { model: fields.optional("model")?, input })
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
