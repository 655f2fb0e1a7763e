//! What the three chat APIs share, on their way to one [`Conversation`].

use serde::Deserialize;
use serde_json::{Value, json};
use trefoil::{Conversation, Message, Model, Prompt};

use super::json::{self, ItemCount, Object};
use crate::error::{ApiError, ApiResult};

/// The variables that a template gets from us, whatever `chat_template_kwargs` says.
const OWN_VARIABLES: [&str; 5] =
    ["messages", "tools", "add_generation_prompt", "bos_token", "eos_token"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateFields {
    chat_template_kwargs: Object,
    enable_thinking: Option<bool>,
}

#[derive(Deserialize)]
struct TextPart {
    r#type: String,
    #[serde(alias = "refusal")]
    text: Option<String>,
}

/// A conversation of the messages from the field `name`, with the body's variables for the template.
pub(super) fn new(body: &Object, name: &str, messages: Vec<Message>) -> ApiResult<Conversation> {
    if messages.is_empty() {
        let problem = "is required, with at least one message";
        return Err(ApiError::field("missing_required_parameter", name, problem));
    }
    let fields: TemplateFields = json::read(body)?;
    let mut conversation = Conversation::from(messages);
    conversation.reply = Some(Default::default());
    conversation.variables = fields.chat_template_kwargs;
    if let Some(name) = OWN_VARIABLES.iter().find(|&&it| conversation.variables.contains_key(it)) {
        let param = format!("chat_template_kwargs.{name}");
        return Err(ApiError::unsupported(&param, "is set by the server; leave it out"));
    }
    if let Some(thinks) = fields.enable_thinking {
        conversation.variables.insert("enable_thinking".to_owned(), thinks.into());
    }
    Ok(conversation)
}

/// Passes on the effort in the field `name`, as the nearest level that templates know. A variable
/// that the request sets itself wins.
pub(super) fn set_effort(
    chat: &mut Conversation,
    name: &str,
    effort: Option<&str>,
) -> ApiResult<()> {
    let level = match effort {
        None => return Ok(()),
        Some("none") => None,
        Some("minimal" | "low") => Some("low"),
        Some("medium") => Some("medium"),
        Some("high" | "xhigh" | "max") => Some("high"),
        Some(other) => {
            let problem =
                format!("must be none, minimal, low, medium, high, xhigh or max, not {other:?}");
            return Err(ApiError::invalid(name, problem));
        }
    };
    chat.variables.entry("enable_thinking").or_insert(level.is_some().into());
    if let Some(level) = level {
        chat.variables.entry("reasoning_effort").or_insert(level.into());
    }
    Ok(())
}

/// A role as templates know it.
pub(super) fn role<'a>(given: &'a str, allowed: &[&str]) -> ApiResult<&'a str> {
    if !allowed.contains(&given) {
        let problem = format!("must be one of {}, not {given:?}", allowed.join(", "));
        return Err(ApiError::invalid("role", problem));
    }
    Ok(if given == "developer" { "system" } else { given })
}

/// The text of the field `name`: a string, or a list of parts that are all text.
pub(super) fn text(name: &str, content: Value) -> ApiResult<String> {
    let text_of = |part: TextPart| match part.r#type.as_str() {
        "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" | "refusal" => {
            part.text.ok_or_else(|| ApiError::missing("text"))
        }
        other => Err(not_text(other)),
    };
    match content {
        Value::String(text) => Ok(text),
        Value::Array(parts) => Ok(json::each(name, parts, text_of)?.join("\n")),
        _ => Err(ApiError::wrong_type(name, "must be a string or a list")),
    }
}

/// The same, where nothing counts as no text.
pub(super) fn optional_text(name: &str, content: Option<Value>) -> ApiResult<String> {
    content.map_or(Ok(String::new()), |content| text(name, content))
}

/// A tool's result, which some agents send as the JSON value that it is.
pub(super) fn result(name: &str, content: Option<Value>) -> ApiResult<String> {
    let is_parts = |items: &[Value]| items.iter().all(|item| item["type"].is_string());
    match content {
        Some(Value::Array(items)) if !is_parts(&items) => Ok(Value::Array(items).to_string()),
        Some(value @ (Value::Object(_) | Value::Number(_) | Value::Bool(_))) => {
            Ok(value.to_string())
        }
        text => optional_text(name, text),
    }
}

pub(super) fn not_text(kind: &str) -> ApiError {
    ApiError::unsupported(
        "type",
        format!("is {kind:?}, but only text and function calls are supported"),
    )
}

/// An earlier call, with its arguments as the object that templates want.
///
/// Agents replay calls that were cut short. A refusal would end their conversation for good, so such
/// a call is shown without arguments.
pub(super) fn call(
    id: Option<String>,
    name: String,
    arguments: Option<Value>,
    items: &mut ItemCount,
) -> ApiResult<Value> {
    let arguments = match arguments {
        Some(Value::Object(arguments)) => arguments,
        Some(Value::String(text)) => {
            items.add(text.as_bytes()).map_err(|error| error.about("arguments"))?;
            serde_json::from_str(&text).unwrap_or_default()
        }
        _ => Object::new(),
    };
    let function = json!({ "name": name, "arguments": arguments });
    Ok(json!({ "id": id, "type": "function", "function": function }))
}

/// Joins the pieces of each of the assistant's turns.
pub(super) fn into_turns(pieces: impl IntoIterator<Item = Message>) -> Vec<Message> {
    let append = |text: &mut String, more: &str| {
        if !text.is_empty() && !more.is_empty() {
            text.push_str("\n\n");
        }
        text.push_str(more);
    };
    let mut turns = Vec::<Message>::new();
    for piece in pieces {
        let joins = piece.role == "assistant";
        let Some(turn) = turns.last_mut().filter(|turn| joins && turn.role == piece.role) else {
            turns.push(piece);
            continue;
        };
        append(&mut turn.content, &piece.content);
        if let Some(thought) = piece.reasoning_content {
            append(turn.reasoning_content.get_or_insert_default(), &thought);
        }
        if let Some(calls) = piece.tool_calls {
            turn.tool_calls.get_or_insert_default().extend(calls);
        }
    }
    turns
}

/// A piece of an assistant's turn that is only a thought.
pub(super) fn thought_piece(thought: String) -> Message {
    let mut message = Message::assistant("");
    message.reasoning_content = Some(thought).filter(|thought| !thought.is_empty());
    message
}

/// One that is only a call.
pub(super) fn call_piece(call: Value) -> Message {
    let mut message = Message::assistant("");
    message.tool_calls = Some(vec![call]);
    message
}

/// What the model continues: the conversation or, if it has no template, the messages' text.
pub(super) fn prompt(conversation: Conversation, model: &Model) -> ApiResult<Prompt> {
    if model.chat_template().is_some() {
        return Ok(Prompt::Chat(conversation));
    }
    let has_called = conversation.messages.iter().any(|message| message.tool_calls.is_some());
    if has_called || !conversation.tools.is_empty() {
        let problem = "need a chat template, and this model has none; give it one with --template";
        return Err(ApiError::unsupported("tools", problem));
    }
    let mut text = String::new();
    for message in &conversation.messages {
        // The model's own words go on from the text before them, just as it wrote them.
        if !text.is_empty() && message.role != "assistant" {
            text.push('\n');
        }
        text.push_str(&message.content);
    }
    Ok(Prompt::Text(text))
}
