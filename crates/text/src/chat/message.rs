//! A conversation, as a template sees it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::limits::MAX_DEPTH;
use crate::Part;
use crate::error::Error;

/// One turn of a conversation. A field that is `None` is undefined in the template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Usually `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// The text.
    #[serde(default)]
    pub content: String,
    /// An assistant's calls, each `{"type": "function", "function": {"name", "arguments"}}`.
    /// Most templates expect the arguments as an object, not as a string of JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<Vec<Value>>,
    /// The call that a `tool` message answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// The name of the speaker or the tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// What the assistant thought before it answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
}

impl Message {
    /// A message with only text.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), ..Self::default() }
    }

    /// Instructions for the assistant.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user said.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the assistant answered.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// The result of the call with this id.
    pub fn tool(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        Self { tool_call_id: Some(call_id.into()), ..Self::new("tool", content) }
    }

    /// Appends a part of a reply.
    pub fn add(&mut self, part: &Part) {
        match part {
            Part::Thought(text) => self.reasoning_content.get_or_insert_default().push_str(text),
            Part::Answer(text) => self.content.push_str(text),
            Part::Call(call) => self.tool_calls.get_or_insert_default().push(call.to_json()),
        }
    }
}

/// All that a template renders. No text in here can become a control token.
#[derive(Clone, Debug, PartialEq)]
pub struct Chat<'a> {
    /// The turns so far.
    pub messages: &'a [Message],
    /// The tools on offer, in OpenAI's form. If there are none, the template sees `none`.
    pub tools: &'a [Value],
    /// Further variables, such as `enable_thinking`. They cannot replace the standard ones.
    pub variables: Map<String, Value>,
    /// Whether to end with the opening of the assistant's turn.
    pub add_generation_prompt: bool,
    /// Whether to end with the last message's text instead, for the model to go on from.
    pub continue_final_message: bool,
    /// Whether to make up for what the template does not know of tools ([`super::ToolUse`]), and for
    /// orders of messages that it does not take.
    pub adapts: bool,
}

impl<'a> Chat<'a> {
    /// A conversation without tools, for the assistant to continue.
    pub fn new(messages: &'a [Message]) -> Self {
        Self {
            messages,
            tools: &[],
            variables: Map::new(),
            add_generation_prompt: true,
            continue_final_message: false,
            adapts: false,
        }
    }

    /// Whether it offers a tool, or has used one.
    pub(super) fn has_tools(&self) -> bool {
        let is_of_tool = |it: &Message| it.tool_calls.is_some() || it.role == "tool";
        !self.tools.is_empty() || self.messages.iter().any(is_of_tool)
    }

    pub(super) fn to_variables(&self) -> Result<Map<String, Value>, Error> {
        // All that follows recurses, so the depth comes first.
        let calls = self.messages.iter().flat_map(|message| message.tool_calls.iter().flatten());
        let mut values = calls.chain(self.tools).chain(self.variables.values());
        if !values.all(|value| nests_within(value, MAX_DEPTH)) {
            let why = format!("a tool, a call or a variable is over {MAX_DEPTH} levels deep");
            return Err(Error::Render(why));
        }
        let tools = (!self.tools.is_empty()).then_some(self.tools);
        let mut variables = self.variables.clone();
        variables.insert("messages".into(), serde_json::json!(self.messages));
        variables.insert("tools".into(), serde_json::json!(tools));
        let opens_turn = self.add_generation_prompt && !self.continue_final_message;
        variables.insert("add_generation_prompt".into(), opens_turn.into());
        Ok(variables)
    }
}

fn nests_within(value: &Value, levels: usize) -> bool {
    let fits = |inner| nests_within(inner, levels - 1);
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(fits),
        Value::Object(fields) => levels > 0 && fields.values().all(fits),
        _ => true,
    }
}
