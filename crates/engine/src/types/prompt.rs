//! What a reply continues.

use serde_json::{Map, Value};
use trefoil_text::{Infill, Message};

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
    /// Text that its sender laid out: the names of special tokens are those tokens. It starts with
    /// one BOS if the model wants one. Never put a user's words in here.
    Special(String),
    /// A gap to fill, for a model with fill-in-the-middle tokens.
    Infill(Infill),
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
    /// The reply goes on from the last message's text, instead of starting a new turn.
    pub continue_final_message: bool,
    /// Asks for [`crate::Event::Part`]s, and offers the tools in a way that any chat model can use.
    /// Without it, the template alone decides what becomes of them, and the reply is only text.
    pub reply: Option<ReplyForm>,
}

/// What a reply may consist of. By default: any answer, or any calls of the conversation's tools.
///
/// A grammar holds calls to their tools' schemas if `must_call`, `one_call` or `schema` is set, or
/// any tool is `strict`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ReplyForm {
    /// The reply is calls, and no answer.
    pub must_call: bool,
    /// It has at most one call.
    pub one_call: bool,
    /// The names of the only tools that it may call. The model still sees all.
    pub allowed_tools: Option<Vec<String>>,
    /// The JSON Schema of an answer. A thought before it stays free.
    pub schema: Option<Value>,
}

impl From<Vec<Message>> for Conversation {
    fn from(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }
}
