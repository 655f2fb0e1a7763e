//! Chat templates, rendered as `transformers` renders them.

mod adapt;
mod builtin;
mod dialect;
mod limits;
mod mask;
mod message;
mod order;
mod printing;
mod sandbox;
mod tojson;
mod tool_use;
mod turn;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value};

pub use self::builtin::{BITNET_TEMPLATE, LLAMA3_TEMPLATE, is_broken_bitnet_template};
use self::mask::Mask;
pub use self::message::{Chat, Message};
use self::order::Orders;
pub use self::tool_use::ToolUse;
pub use self::turn::{TurnMarkers, is_tag};
use crate::error::Error;
use crate::tokenizer::Tokenizer;

/// Marks where the final message's text ends. Its last space shows whether the template trims.
const END_OF_TEXT: &str = "TheFinalMessageGoesOnHere ";

/// A Jinja chat template. Whatever it does, it is stopped with an error before it can take much
/// time or memory, and it does not use the caller's stack.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    source: Arc<str>,
    bos_token: String,
    eos_token: String,
    named_tokens: BTreeMap<String, String>,
    tool_use: OnceLock<ToolUse>,
    orders: OnceLock<Orders>,
}

impl ChatTemplate {
    /// Checks a template. `bos_token` and `eos_token` are those tokens' names, or empty.
    pub fn new(source: &str, bos_token: &str, eos_token: &str) -> Result<Self, Error> {
        Ok(Self {
            source: sandbox::prepare(source).map_err(|why| failed(why, Error::InvalidTemplate))?,
            bos_token: bos_token.to_owned(),
            eos_token: eos_token.to_owned(),
            named_tokens: BTreeMap::new(),
            tool_use: OnceLock::new(),
            orders: OnceLock::new(),
        })
    }

    /// Gives it further variables that hold a token's text, such as `pad_token`. A chat's own
    /// variables can replace them.
    pub fn with_named_tokens(self, named_tokens: BTreeMap<String, String>) -> Self {
        Self { named_tokens, ..self }
    }

    /// Makes `strftime_now` give the start of this day, in UTC. See [`Self::is_date`].
    pub fn with_date(mut self, date: Option<&str>) -> Self {
        self.named_tokens.extend(date.map(|date| (dialect::DATE.to_owned(), date.to_owned())));
        self
    }

    /// Whether this is a date such as `2026-01-31`.
    pub fn is_date(text: &str) -> bool {
        text.len() == "YYYY-MM-DD".len() && dialect::start_of(text).is_ok()
    }

    /// The prompt as text, to show or to measure. Use [`Self::encode`] for its ids:
    /// in a string, a template's markers look just like a user's.
    pub fn render(&self, chat: &Chat) -> Result<String, Error> {
        self.run(chat, chat.to_variables()?)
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
            mask::template_controls(tokenizer, text, &self.run(chat, masked)?)?
        };
        tokenizer.encode_with_controls(text, controls)
    }

    fn run(&self, chat: &Chat, mut variables: Map<String, Value>) -> Result<String, Error> {
        if chat.continue_final_message
            && let Some(last) = variables["messages"].as_array_mut().and_then(|all| all.last_mut())
            && let Value::String(text) = &mut last["content"]
        {
            text.push_str(END_OF_TEXT);
        }
        if chat.adapts
            && order::is_unusual(chat.messages)
            && let Value::Array(messages) = &mut variables["messages"]
        {
            *messages = self.orders().mend(std::mem::take(messages));
        }
        if chat.adapts && chat.has_tools() {
            self.tool_use().adapt(&mut variables);
        }
        variables.insert("bos_token".into(), self.bos_token.as_str().into());
        variables.insert("eos_token".into(), self.eos_token.as_str().into());
        for (name, text) in &self.named_tokens {
            variables.entry(name).or_insert_with(|| text.as_str().into());
        }
        let render = |variables| sandbox::render(self.source.clone(), variables);
        let text = match variables["tools"].as_array().filter(|_| chat.adapts) {
            // Templates that walk a tool's schema fail on much that is valid in one.
            Some(tools) => render(variables.clone()).or_else(|error| {
                let mut simpler = variables.clone();
                simpler["tools"] = tools.iter().map(adapt::simplified).collect();
                render(simpler).map_err(|_| error)
            }),
            None => render(variables),
        };
        let text = text.map_err(|why| failed(why, Error::Render))?;
        if chat.continue_final_message { left_open(&text) } else { Ok(text) }
    }
}

/// The template's fault, unless the system had no thread for it.
fn failed(why: String, own_fault: fn(String) -> Error) -> Error {
    if why.starts_with(sandbox::NO_THREAD) { Error::NoThread(why) } else { own_fault(why) }
}

/// A rendering up to the end of its final message's text.
fn left_open(text: &str) -> Result<String, Error> {
    match text.rsplit_once(END_OF_TEXT.trim_end()) {
        Some((open, rest)) if rest.starts_with(' ') => Ok(open.to_owned()),
        Some((open, _)) => Ok(open.trim_end().to_owned()),
        None => Err(Error::Render("it leaves out the message that is to be continued".into())),
    }
}
