//! The form that a reply must have, from `response_format` and `tool_choice`, as a grammar.

use std::fmt::Write;

use serde_json::{Value, json};
use trefoil::Constraint;
use trefoil_text::Thinking;

use super::tools::Tools;

/// In one reply under a grammar. A small model may otherwise call for ever.
const MAX_CALLS: usize = 16;

pub(super) struct Form {
    /// Of the reply's text.
    pub(super) schema: Option<Value>,
    pub(super) tools: Tools,
}

impl Form {
    /// The field to blame if the grammar is refused.
    pub(super) fn param(&self) -> &'static str {
        if self.schema.is_some() && !self.tools.must_call { "response_format" } else { "tools" }
    }

    pub(super) fn constraint(&self, thinking: Thinking) -> Option<Constraint> {
        let schema = self.schema.as_ref().filter(|_| !self.tools.must_call);
        let binds_calls =
            self.tools.only_one_call || self.tools.callable.iter().any(|tool| tool.strict);
        let has_tools = !self.tools.callable.is_empty();
        let answer = match schema {
            _ if self.tools.must_call => r#""<tool_call>" calls"#,
            Some(_) if has_tools => r#"json | "<tool_call>" calls"#,
            Some(_) if thinking != Thinking::Never => "json",
            Some(schema) => return Some(Constraint::JsonSchema(schema.clone())),
            None if has_tools && binds_calls => "TEXT | text_and_tag calls",
            None => return None,
        };
        let is_free_text = !self.tools.must_call && schema.is_none();
        let (thought, rules) = match thinking {
            // Free text has room for a thought already.
            Thinking::Possible(_) if is_free_text => Default::default(),
            _ => thinking.grammar(),
        };
        let mut grammar = format!("start: {thought} ({answer})\n{rules}{TEXT_RULES}");
        if let Some(schema) = schema {
            let _ = writeln!(grammar, "json: %json {}", on_one_line(schema.clone()));
        }
        if has_tools {
            self.write_calls(&mut grammar);
        }
        Some(Constraint::Lark(grammar))
    }

    /// The rule `calls` starts just after the first `<tool_call>`.
    fn write_calls(&self, grammar: &mut String) {
        let more = match self.tools.only_one_call {
            true => String::new(),
            false => format!(r#"("\n<tool_call>" call){{0,{}}}"#, MAX_CALLS - 1),
        };
        let mut choices = Vec::new();
        for (index, tool) in self.tools.callable.iter().enumerate() {
            let opening = json!(format!("\n{{\"name\": \"{}\", \"arguments\": ", tool.name));
            choices.push(format!("{opening} arguments_{index}"));
            let schema = on_one_line(tool.parameters.clone().into());
            let _ = writeln!(grammar, "arguments_{index}: %json {schema}");
        }
        let _ = writeln!(grammar, "calls: call {more}");
        let _ = writeln!(grammar, r#"call: ({}) "}}\n</tool_call>""#, choices.join(" | "));
    }
}

/// A lazy rule ends at its first match.
const TEXT_RULES: &str = r#"TEXT: /(.|\n)*/
text_and_tag[lazy]: TEXT "<tool_call>"
"#;

/// The schema, for JSON that is spaced as models were taught to write their calls.
fn on_one_line(mut schema: Value) -> Value {
    if let Some(keywords) = schema.as_object_mut() {
        let style =
            json!({ "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": " });
        keywords.insert("x-guidance".to_owned(), style);
    }
    schema
}
