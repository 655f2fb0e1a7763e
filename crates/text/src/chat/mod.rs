//! Chat templates, rendered as `transformers` renders them.

mod builtin;
mod dialect;
mod limits;
mod mask;
mod message;
mod printing;
mod sandbox;
mod tojson;
mod turn;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

pub use self::builtin::{BITNET_TEMPLATE, LLAMA3_TEMPLATE, is_broken_bitnet_template};
use self::mask::Mask;
pub use self::message::{Chat, Message};
pub use self::turn::{TurnMarkers, is_tag};
use crate::error::Error;
use crate::tokenizer::Tokenizer;

/// A Jinja chat template. Whatever it does, it is stopped with an error before it can take much
/// time or memory, and it does not use the caller's stack.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    source: Arc<str>,
    bos_token: String,
    eos_token: String,
    named_tokens: BTreeMap<String, String>,
}

impl ChatTemplate {
    /// Checks a template. `bos_token` and `eos_token` are those tokens' names, or empty.
    pub fn new(source: &str, bos_token: &str, eos_token: &str) -> Result<Self, Error> {
        Ok(Self {
            source: sandbox::prepare(source).map_err(Error::InvalidTemplate)?,
            bos_token: bos_token.to_owned(),
            eos_token: eos_token.to_owned(),
            named_tokens: BTreeMap::new(),
        })
    }

    /// Gives it further variables that hold a token's text, such as `pad_token`. A chat's own
    /// variables can replace them.
    pub fn with_named_tokens(self, named_tokens: BTreeMap<String, String>) -> Self {
        Self { named_tokens, ..self }
    }

    /// The prompt as text, to show or to measure. Use [`Self::encode`] for its ids:
    /// in a string, a template's markers look just like a user's.
    pub fn render(&self, chat: &Chat) -> Result<String, Error> {
        self.run(chat.to_variables()?)
    }

    /// The ids of `text`, which is what `chat` rendered as. Only the template's own markers are
    /// control tokens.
    ///
    /// As in `transformers`, they start with BOS only if the template writes it.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        chat: &Chat,
        text: &str,
    ) -> Result<Vec<u32>, Error> {
        let variables = chat.to_variables()?;
        let masked = Mask::new(tokenizer, &self.source).variables(&variables);
        let controls = if masked == variables {
            tokenizer.find_controls(text)
        } else {
            mask::template_controls(tokenizer, text, &self.run(masked)?)?
        };
        tokenizer.encode_with_controls(text, controls)
    }

    fn run(&self, mut variables: Map<String, Value>) -> Result<String, Error> {
        variables.insert("bos_token".into(), self.bos_token.as_str().into());
        variables.insert("eos_token".into(), self.eos_token.as_str().into());
        for (name, text) in &self.named_tokens {
            variables.entry(name).or_insert_with(|| text.as_str().into());
        }
        sandbox::render(self.source.clone(), variables).map_err(Error::Render)
    }
}
