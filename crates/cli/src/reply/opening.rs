//! What comes before the answer in a reasoning model's reply.

use serde_json::{Value, json};
use trefoil::Constraint;
use trefoil_text::{Said, Style, Thinking, ThoughtSplitter};

/// What a reply starts with.
#[derive(Clone, Copy)]
pub(crate) struct Opening {
    pub(crate) thinking: Thinking,
    /// Whether the command's result is the answer alone, and not the reply with its tags.
    pub(crate) hides_thought: bool,
}

impl Opening {
    pub(crate) fn new(thinking: Thinking, has_schema: bool, sets_apart: bool) -> Self {
        let thinking = match thinking {
            // Such a model can answer at once, and under a schema it is made to.
            Thinking::Possible(Style::Think) if has_schema => Thinking::Never,
            _ => thinking,
        };
        // Harmony's headers surround every answer, and are not for people.
        let hides_thought =
            thinking.style().is_some_and(|it| sets_apart || has_schema || it == Style::Harmony);
        Self { thinking, hides_thought }
    }

    /// A reply's thought and its answer. One that ends before the closing tag is all thought.
    pub(crate) fn split(self, reply: &str) -> (Option<String>, String) {
        let mut splitter = ThoughtSplitter::new(self.thinking);
        let mut thought = matches!(self.thinking, Thinking::Begun(_)).then(String::new);
        let mut answer = String::new();
        for said in splitter.push(reply).into_iter().chain(splitter.finish()) {
            match said {
                Said::Thought(text) => thought.get_or_insert_default().push_str(&text),
                Said::Answer(text) => answer.push_str(&text),
            }
        }
        (thought.map(|thought| thought.trim().to_owned()), answer)
    }

    /// The command's result.
    pub(crate) fn result(self, reply: &str) -> String {
        if self.hides_thought { self.split(reply).1 } else { reply.to_owned() }
    }

    /// Holds the answer to `schema`, and leaves a thought before it free.
    pub(crate) fn constraint(self, schema: &Value) -> Constraint {
        if self.thinking == Thinking::Never {
            return Constraint::JsonSchema(schema.clone());
        }
        // Without a limit on whitespace, a model can pad forever. `true` allows what `{}` does.
        let mut schema = if schema == true { json!({}) } else { schema.clone() };
        if let Some(keywords) = schema.as_object_mut() {
            let whitespace = json!({ "whitespace_pattern": r"[\x20\x0A]{1,16}" });
            keywords.insert("x-guidance".to_owned(), whitespace);
        }
        let (thought, rules) = self.thinking.grammar();
        let header = self.thinking.before_answer();
        Constraint::Lark(format!("start: {thought} {header} json\njson: %json {schema}\n{rules}"))
    }
}
