//! What a reply continues.

use serde_json::{Map, Value};
use trefoil_text::Message;

/// What a reply continues.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Prompt {
    /// Plain text, after BOS if the model wants one. The names of special tokens stay text.
    Text(String),
    /// A conversation, laid out by the model's chat template.
    Chat(Conversation),
    /// Exactly these token ids.
    Ids(Vec<u32>),
}

/// All that a chat template sees. No text in here can become a special token.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Conversation {
    /// The turns so far.
    pub messages: Vec<Message>,
    /// The tools on offer, in OpenAI's form.
    pub tools: Vec<Value>,
    /// Further variables for the template, such as `enable_thinking`.
    pub variables: Map<String, Value>,
}

impl From<Vec<Message>> for Conversation {
    fn from(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }
}
