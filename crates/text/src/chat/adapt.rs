//! Rewriting a conversation with tools into one that its template can lay out.
//!
//! This comes after users' text is masked, so a marker that is written here is the template's own.

use serde_json::{Map, Value, json};

use super::tool_use::ToolUse;
use crate::tools::{CallForm, mistral_id};

const BEFORE_TOOLS: &str = "You have access to the following tools:\n<tools>\n";
const AFTER_TOOLS: &str = "</tools>\n\n\
    When a tool can help with the user's request, call it in exactly this form, and write nothing else:\n\
    <tool_call>\n{\"name\": \"the tool's name\", \"arguments\": {\"an argument\": \"its value\"}}\n</tool_call>\n\
    Once you have its result, answer the user in plain words.";

impl ToolUse {
    /// Changes `messages` and `tools` among a template's variables.
    pub(super) fn adapt(self, variables: &mut Map<String, Value>) {
        let mut list = |name| match variables.get_mut(name).map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => Vec::new(),
        };
        let mut messages = list("messages");
        let mut tools = list("tools");
        for message in &mut messages {
            self.suit_form(message);
            if !self.shows_calls {
                self.write_calls(message);
            }
        }
        if !self.shows_several_calls {
            messages = with_one_call_a_turn(messages);
        }
        if !self.shows_results {
            messages = with_results_from_user(messages);
        }
        if !self.shows_tools && !tools.is_empty() {
            self.offer(&std::mem::take(&mut tools), &mut messages);
        }
        variables.insert("messages".to_owned(), messages.into());
        variables.insert("tools".to_owned(), json!(Some(tools).filter(|it| !it.is_empty())));
    }

    /// What one family's templates want under another name, or in another shape.
    fn suit_form(self, message: &mut Value) {
        if self.form.is_mistral() {
            let shorten = |id: &mut Value| *id = mistral_id(id.as_str().unwrap_or_default()).into();
            message.get_mut("tool_call_id").into_iter().for_each(shorten);
            let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
            calls.into_iter().flatten().filter_map(|call| call.get_mut("id")).for_each(shorten);
        }
        // Its template refuses a call that has both a thought and a text.
        if self.form == CallForm::Harmony
            && message["content"] == ""
            && message["reasoning_content"].is_string()
        {
            message["thinking"] = message["reasoning_content"].clone();
        }
    }

    fn write_calls(self, message: &mut Value) {
        let calls = message.as_object_mut().and_then(|fields| fields.remove("tool_calls"));
        let Some(Value::Array(calls)) = calls else { return };
        let functions = calls.iter().map(|call| call.get("function").unwrap_or(call));
        let text = if self.form == CallForm::Lfm2 {
            let calls: Vec<_> = functions.map(python_call).collect();
            format!("<|tool_call_start|>[{}]<|tool_call_end|>", calls.join(", "))
        } else {
            let calls =
                functions.map(|it| json!({ "name": it["name"], "arguments": it["arguments"] }));
            let calls = calls.map(|call| format!("<tool_call>\n{}\n</tool_call>", spaced(&call)));
            calls.collect::<Vec<_>>().join("\n")
        };
        message["content"] = joined(content(message), "\n", &text).into();
    }

    /// Describes the tools in the system message, or failing that before the first message's text.
    fn offer(self, tools: &[Value], messages: &mut Vec<Value>) {
        let listed: String = tools.iter().map(|tool| spaced(tool) + "\n").collect();
        let mut text = [BEFORE_TOOLS, &listed, AFTER_TOOLS].concat();
        if messages.first().is_some_and(|first| first["role"] == "system") {
            text = joined(content(&messages.remove(0)), "\n\n", &text);
        }
        match messages.first_mut().filter(|_| !self.shows_system) {
            Some(first) => {
                first["content"] = joined(&text, "\n\n", content(first)).into();
            }
            None => messages.insert(0, json!({ "role": "system", "content": text })),
        }
    }
}

/// A tool as the fussiest template takes it: nothing left out, and a plain type for each argument.
/// What an argument's schema says besides goes into its description.
pub(super) fn simplified(tool: &Value) -> Value {
    let function = tool.get("function").unwrap_or(tool);
    let parameters = &function["parameters"];
    let arguments = parameters["properties"].as_object().into_iter().flatten();
    let properties: Value = arguments
        .map(|(name, schema)| {
            let kind = schema["type"].as_str().unwrap_or("string");
            (name, json!({ "type": kind, "description": spaced(schema) }))
        })
        .collect();
    let required = parameters["required"].as_array().cloned().unwrap_or_default();
    json!({ "type": "function", "function": {
        "name": function["name"],
        "description": function["description"].as_str().unwrap_or_default(),
        "parameters": { "type": "object", "properties": properties, "required": required },
    }})
}

pub(super) fn content(message: &Value) -> &str {
    message["content"].as_str().unwrap_or_default()
}

pub(super) fn joined(first: &str, between: &str, second: &str) -> String {
    let between = if first.is_empty() || second.is_empty() { "" } else { between };
    [first, between, second].concat()
}

/// JSON on one line, spaced as Python writes it and models have mostly seen it.
fn spaced(value: &Value) -> String {
    let list = |items: Vec<String>| items.join(", ");
    match value {
        Value::Array(items) => format!("[{}]", list(items.iter().map(spaced).collect())),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, it)| format!("{}: {}", json!(key), spaced(it)));
            format!("{{{}}}", list(fields.collect()))
        }
        other => other.to_string(),
    }
}

fn python_call(function: &Value) -> String {
    let arguments = function["arguments"].as_object().into_iter().flatten();
    let arguments: Vec<_> = arguments.map(|(name, it)| format!("{name}={}", spaced(it))).collect();
    format!("{}({})", function["name"].as_str().unwrap_or_default(), arguments.join(", "))
}

/// Gives each of a message's calls a turn of its own, before its result.
fn with_one_call_a_turn(messages: Vec<Value>) -> Vec<Value> {
    let mut split = Vec::new();
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
        let Some(calls) = calls.filter(|calls| calls.len() > 1).map(std::mem::take) else {
            split.push(message);
            continue;
        };
        let mut results: Vec<_> =
            std::iter::from_fn(|| messages.next_if(|next| next["role"] == "tool")).collect();
        for call in calls {
            let own = results.iter().position(|result| result["tool_call_id"] == call["id"]);
            message["tool_calls"] = json!([call]);
            split.push(std::mem::replace(
                &mut message,
                json!({ "role": "assistant", "content": "" }),
            ));
            split.extend(own.map(|index| results.remove(index)));
        }
        split.extend(results);
    }
    split
}

/// Many templates want users and the assistant to alternate, so results share one message.
fn with_results_from_user(messages: Vec<Value>) -> Vec<Value> {
    let mut merged = Vec::<Value>::new();
    let mut after_result = false;
    for mut message in messages {
        let is_result = message["role"] == "tool";
        if is_result {
            // Small models imitate any tag that is put around it.
            let text = format!("The tool returned: {}", content(&message));
            message = json!({ "role": "user", "content": text });
        }
        match merged.last_mut().filter(|_| after_result && message["role"] == "user") {
            Some(last) => last["content"] = joined(content(last), "\n", content(&message)).into(),
            None => merged.push(message),
        }
        after_result = is_result;
    }
    merged
}
