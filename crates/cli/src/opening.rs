//! Replies that start inside a thought, because the chat template ends its prompt in `<think>`.

use serde_json::{Value, json};
use trefoil::Constraint;
use trefoil_text::{THINK_END, THOUGHT_RULES};

/// What a reply starts with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opening {
    Answer,
    Thought,
    /// A thought, after which `--json-schema` binds the answer.
    ThoughtBeforeJson,
}

impl Opening {
    /// A reply's thought and its answer. One that ends before the closing tag is all thought.
    pub(crate) fn split(self, reply: &str) -> (Option<&str>, &str) {
        if self == Self::Answer {
            return (None, reply);
        }
        let (thought, answer) = reply.split_once(THINK_END).unwrap_or((reply, ""));
        (Some(thought.trim()), answer.trim_start())
    }

    /// The end of a reply that is the command's result: all of it, or only the JSON.
    pub(crate) fn result(self, reply: &str) -> &str {
        match self {
            Self::ThoughtBeforeJson => self.split(reply).1,
            Self::Answer | Self::Thought => reply,
        }
    }

    /// Holds the answer to `schema`, and leaves a thought before it free.
    pub(crate) fn constraint(self, schema: &Value) -> Constraint {
        if self == Self::Answer {
            return Constraint::JsonSchema(schema.clone());
        }
        // Without a limit on whitespace, a model can pad forever. `true` allows what `{}` does.
        let mut schema = if schema == true { json!({}) } else { schema.clone() };
        if let Some(keywords) = schema.as_object_mut() {
            let whitespace = json!({ "whitespace_pattern": r"[\x20\x0A]{1,16}" });
            keywords.insert("x-guidance".to_owned(), whitespace);
        }
        Constraint::Lark(format!("start: thought json\njson: %json {schema}\n{THOUGHT_RULES}"))
    }
}
