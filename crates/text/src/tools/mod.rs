//! Tools, and the forms in which model families call them.

mod cursor;
mod grammar;
mod lark;
mod literal;
mod members;
mod read;
mod types;

use std::hash::{BuildHasher, RandomState};

use serde_json::{Map, Value, json};

pub(crate) use self::cursor::{Cursor, Fault};
pub use self::grammar::ReplyGrammar;
pub use self::members::FORMATS;

/// A function that a model may call.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    /// Its name.
    pub name: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
    /// Whether its calls must fit that schema.
    pub strict: bool,
}

impl Tool {
    /// Reads a tool in OpenAI's form, or a bare function, and fills in what its schema leaves unsaid.
    pub fn from_json(tool: &Value) -> Option<Self> {
        let function = tool.get("function").unwrap_or(tool);
        let mut parameters = function["parameters"].as_object().cloned().unwrap_or_default();
        if parameters.is_empty() {
            parameters.insert("additionalProperties".to_owned(), false.into());
        }
        parameters.insert("type".to_owned(), "object".into());
        Some(Self {
            name: function["name"].as_str()?.to_owned(),
            parameters: parameters.into(),
            strict: function["strict"] == true,
        })
    }
}

/// A model's call of a tool.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolCall {
    /// What the message with its result must have as its `tool_call_id`.
    pub id: String,
    /// The tool.
    pub name: String,
    /// Its arguments. They are certain to fit the tool's schema only if it is `strict`.
    pub arguments: Map<String, Value>,
}

impl ToolCall {
    /// As [`crate::Message::tool_calls`] holds it.
    pub fn to_json(&self) -> Value {
        let function = json!({ "name": self.name, "arguments": self.arguments });
        json!({ "id": self.id, "type": "function", "function": function })
    }
}

/// How a model writes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallForm {
    /// `<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>`, or a list of such objects.
    Json,
    /// `<tool_call><function=f><parameter=a>1</parameter></function></tool_call>`
    Xml,
    /// `[TOOL_CALLS]f[ARGS]{"a": 1}`, perhaps with `[CALL_ID]` and an id after the name.
    Mistral,
    /// `[TOOL_CALLS][{"name": "f", "arguments": {"a": 1}, "id": "123456789"}]`
    MistralList,
    /// `<|tool_call>call:f{a:1}<tool_call|>`
    Gemma4,
    /// `<|tool_call_start|>[f(a=1)]<|tool_call_end|>`
    Lfm2,
    /// `<|channel|>commentary to=functions.f<|message|>{"a": 1}`
    Harmony,
    /// `{"name": "f", "parameters": {"a": 1}}`, as the whole answer.
    Llama3,
}

impl CallForm {
    pub(crate) const ALL: [Self; 8] = [
        Self::Json,
        Self::Xml,
        Self::Mistral,
        Self::MistralList,
        Self::Gemma4,
        Self::Lfm2,
        Self::Harmony,
        Self::Llama3,
    ];

    /// The tags with which a call may begin, anywhere in an answer.
    pub(crate) fn openings(self) -> &'static [&'static str] {
        match self {
            Self::Json | Self::Xml => &["<tool_call>"],
            Self::Mistral | Self::MistralList => &["[TOOL_CALLS]"],
            Self::Gemma4 => &["<|tool_call>"],
            Self::Lfm2 => &["<|tool_call_start|>"],
            Self::Harmony => &["<|start|>", "<|channel|>"],
            Self::Llama3 => &["<|python_tag|>"],
        }
    }

    /// What begins a call only at the start of an answer.
    pub(crate) fn bare_opening(self) -> Option<&'static str> {
        match self {
            Self::Harmony => Some("to="),
            Self::Llama3 => Some("{"),
            _ => None,
        }
    }

    /// Whether a control token of this name is part of a call, though a reply's text leaves it out.
    pub(crate) fn has_tag(self, name: &str) -> bool {
        let inner: &[&str] = match self {
            Self::Json => &["</tool_call>"],
            Self::Xml => {
                &["</tool_call>", "<function=", "</function>", "<parameter=", "</parameter>"]
            }
            Self::Mistral => &["[CALL_ID]", "[ARGS]"],
            Self::Lfm2 => &["<|tool_call_end|>"],
            _ => &[],
        };
        self.openings().contains(&name) || inner.contains(&name)
    }

    pub(crate) fn is_mistral(self) -> bool {
        matches!(self, Self::Mistral | Self::MistralList)
    }

    /// A call's id: the one that the model wrote, if its template will take that back.
    fn id(self, written: Option<&str>) -> String {
        let fresh = format!("call_{:016x}", RandomState::new().hash_one(()));
        if self.is_mistral() { mistral_id(written.unwrap_or(&fresh)) } else { fresh }
    }
}

/// Mistral's templates take only ids of nine letters and digits. Any other stands for its hash.
pub(crate) fn mistral_id(id: &str) -> String {
    if id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return id.to_owned();
    }
    // FNV-1a. The id is in the prompt, and `std`'s hash may change with Rust's version.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:09x}", id.bytes().fold(0xcbf2_9ce4_8422_2325, step) % (1 << 36))
}

/// Whether a character may be in the name of a tool or of an argument.
fn is_of_name(c: char) -> bool {
    c.is_alphanumeric() || "_-.$@".contains(c)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_long_id_becomes_the_end_of_its_fnv_1a_hash() {
        // The published test vector is 0x85944171f73967e8.
        assert_eq!(super::mistral_id("foobar"), "1f73967e8");
    }
}
