//! The form that a reply must have, from `response_format` and `tool_choice`, as a grammar.

use std::fmt::Write;

use serde_json::{Map, Value, json};
use trefoil::Constraint;

use super::Fields;
use super::fields::items_in;
use crate::error::{ApiError, ApiResult};
use crate::reply::Thinking;

const MAX_TOOLS: usize = 128;
const MAX_NAME_BYTES: usize = 64;
/// In one reply under a grammar. A small model may otherwise call for ever.
const MAX_CALLS: usize = 16;
/// In `response_format`, and in `tools`. Each of a request's replies gets a copy.
const MAX_SCHEMA_ITEMS: usize = 1 << 15;

#[derive(Default)]
pub(super) struct Form {
    /// Of the reply's text.
    schema: Option<Value>,
    /// Those that the model may call.
    tools: Vec<Tool>,
    must_call: bool,
    only_one_call: bool,
}

struct Tool {
    name: String,
    parameters: Value,
    strict: bool,
}

impl Form {
    /// Reads `response_format`.
    pub(super) fn parse(fields: &mut Fields) -> ApiResult<Self> {
        if fields.peek("response_format").is_none() {
            return Ok(Self::default());
        }
        check_size(fields, "response_format")?;
        let mut format = fields.object("response_format")?;
        let schema = match format.required::<String>("type")?.as_str() {
            "text" => None,
            // llama.cpp's clients put a schema here.
            "json_object" => Some(format.optional("schema")?.unwrap_or(json!({"type": "object"}))),
            "json_schema" => Some(Value::Object(format.object("json_schema")?.required("schema")?)),
            other => {
                let problem = format!("must be text, json_object or json_schema, not {other:?}");
                return Err(ApiError::invalid(&format.path("type"), problem));
            }
        };
        Ok(Self { schema, ..Self::default() })
    }

    /// Reads the fields about tools, and returns the tools that the template is to show.
    pub(super) fn parse_tools(&mut self, fields: &mut Fields) -> ApiResult<Vec<Value>> {
        check_size(fields, "tools")?;
        let offered = fields.objects("tools")?;
        if offered.len() > MAX_TOOLS {
            let problem = format!("has {} tools; the limit is {MAX_TOOLS}", offered.len());
            return Err(ApiError::invalid("tools", problem));
        }
        let mut shown: Vec<_> = offered.iter().map(Fields::to_json).collect();
        self.tools = offered.into_iter().map(Tool::parse).collect::<ApiResult<_>>()?;
        self.only_one_call = fields.optional("parallel_tool_calls")? == Some(false);

        let choice = fields.optional("tool_choice")?.unwrap_or(json!("auto"));
        match (choice.as_str(), choice["function"]["name"].as_str()) {
            (Some("auto"), _) => {}
            (Some("none"), _) => (shown, self.tools) = (Vec::new(), Vec::new()),
            (Some("required"), _) => self.must_call = true,
            (_, Some(name)) => {
                self.tools.retain(|tool| tool.name == name);
                self.must_call = true;
                self.only_one_call = true;
            }
            _ => {
                let problem = format!("must be none, auto, required or a function, not {choice}");
                return Err(ApiError::invalid("tool_choice", problem));
            }
        }
        if self.must_call && self.tools.is_empty() {
            return Err(ApiError::invalid("tool_choice", "asks for a tool that is not in tools"));
        }
        Ok(shown)
    }

    pub(super) fn tool_names(&self) -> Vec<String> {
        self.tools.iter().map(|tool| tool.name.clone()).collect()
    }

    /// The field to blame if the grammar is refused.
    pub(super) fn param(&self) -> &'static str {
        if self.schema.is_some() && !self.must_call { "response_format" } else { "tools" }
    }

    pub(super) fn constraint(&self, thinking: Thinking) -> Option<Constraint> {
        let schema = self.schema.as_ref().filter(|_| !self.must_call);
        let binds_calls = self.only_one_call || self.tools.iter().any(|tool| tool.strict);
        let has_tools = !self.tools.is_empty();
        let answer = match schema {
            _ if self.must_call => r#""<tool_call>" calls"#,
            Some(_) if has_tools => r#"json | "<tool_call>" calls"#,
            Some(_) if thinking != Thinking::Never => "json",
            Some(schema) => return Some(Constraint::JsonSchema(schema.clone())),
            None if has_tools && binds_calls => "TEXT | text_and_tag calls",
            None => return None,
        };
        let thought = match thinking {
            Thinking::Begun => "thought GAP?",
            // Free text has room for a thought already.
            Thinking::Possible if self.must_call || schema.is_some() => {
                r#"("<think>" thought GAP?)?"#
            }
            _ => "",
        };
        let mut grammar = format!("start: {thought} ({answer})\n{TEXT_RULES}");
        if let Some(schema) = schema {
            let _ = writeln!(grammar, "json: %json {}", on_one_line(schema));
        }
        if has_tools {
            self.write_calls(&mut grammar);
        }
        Some(Constraint::Lark(grammar))
    }

    /// The rule `calls` starts just after the first `<tool_call>`.
    fn write_calls(&self, grammar: &mut String) {
        let more = match self.only_one_call {
            true => String::new(),
            false => format!(r#"("\n<tool_call>" call){{0,{}}}"#, MAX_CALLS - 1),
        };
        let mut choices = Vec::new();
        for (index, tool) in self.tools.iter().enumerate() {
            let opening = json!(format!("\n{{\"name\": \"{}\", \"arguments\": ", tool.name));
            choices.push(format!("{opening} arguments_{index}"));
            let _ = writeln!(grammar, "arguments_{index}: %json {}", on_one_line(&tool.parameters));
        }
        let _ = writeln!(grammar, "calls: call {more}");
        let _ = writeln!(grammar, r#"call: ({}) "}}\n</tool_call>""#, choices.join(" | "));
    }
}

fn check_size(fields: &Fields, name: &str) -> ApiResult<()> {
    let json = fields.peek(name).map(Value::to_string).unwrap_or_default();
    let bytes = json.len();
    let items = items_in(json.as_bytes());
    let max_bytes = Constraint::MAX_BYTES;
    if bytes <= max_bytes && items <= MAX_SCHEMA_ITEMS {
        return Ok(());
    }
    let problem = format!(
        "has {bytes} bytes and {items} items; the limits are {max_bytes} and {MAX_SCHEMA_ITEMS}"
    );
    Err(ApiError::invalid(name, problem))
}

/// A lazy rule ends at its first match.
const TEXT_RULES: &str = r#"TEXT: /(.|\n)*/
GAP: /\n{1,2}/
thought[lazy]: TEXT "</think>"
text_and_tag[lazy]: TEXT "<tool_call>"
"#;

/// The schema, for JSON that is spaced as models were taught to write their calls.
fn on_one_line(schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(keywords) = schema.as_object_mut() {
        let style =
            json!({ "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": " });
        keywords.insert("x-guidance".to_owned(), style);
    }
    schema
}

impl Tool {
    fn parse(mut tool: Fields) -> ApiResult<Self> {
        if tool.required::<String>("type")? != "function" {
            return Err(ApiError::unsupported(&tool.path("type"), "can only be \"function\""));
        }
        let mut function = tool.object("function")?;
        let name: String = function.required("name")?;
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if !(is_plain && (1..=MAX_NAME_BYTES).contains(&name.len())) {
            let problem = format!("must be 1 to {MAX_NAME_BYTES} letters, digits, `_`, `-` or `.`");
            return Err(ApiError::invalid(&function.path("name"), problem));
        }
        let mut parameters: Map<_, _> = function.optional("parameters")?.unwrap_or_default();
        if parameters.is_empty() {
            parameters.insert("additionalProperties".to_owned(), false.into());
        }
        if *parameters.entry("type").or_insert("object".into()) != "object" {
            return Err(ApiError::invalid(&function.path("parameters"), "must describe an object"));
        }
        Ok(Self { name, parameters: parameters.into(), strict: function.flag("strict")? })
    }
}
