//! A conversation, from OpenAI's form to the one that chat templates expect.

use serde::Deserialize;
use serde_json::{Value, json};
use trefoil::{Conversation, Message, Model, Prompt};

use super::json::{self, ItemCount, Object};
use super::unsupported::refuse_unless;
use crate::error::{ApiError, ApiResult};

/// The variables that a template gets from us, whatever `chat_template_kwargs` says.
const OWN_VARIABLES: [&str; 5] =
    ["messages", "tools", "add_generation_prompt", "bos_token", "eos_token"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConversationFields {
    messages: Vec<Value>,
    chat_template_kwargs: Object,
    enable_thinking: Option<bool>,
    reasoning_effort: Option<String>,
}

#[derive(Deserialize)]
struct MessageFields {
    role: String,
    /// A string, or a list of [`ContentPart`]s.
    content: Option<Value>,
    #[serde(default)]
    tool_calls: Vec<Value>,
    tool_call_id: Option<String>,
    name: Option<String>,
    reasoning_content: Option<String>,
    audio: Option<Value>,
    function_call: Option<Value>,
}

#[derive(Deserialize)]
struct ContentPart {
    r#type: String,
    text: Option<String>,
}

#[derive(Deserialize)]
struct ToolCall {
    id: Option<String>,
    function: Value,
}

#[derive(Deserialize)]
struct FunctionCall {
    name: String,
    arguments: Value,
}

pub(super) fn read(body: &Object) -> ApiResult<Conversation> {
    // The template writes the special tokens.
    refuse_unless("add_special_tokens", body.get("add_special_tokens"), "false")?;
    let fields: ConversationFields = json::read(body)?;
    let mut in_arguments = ItemCount::default();
    let messages = json::each("messages", fields.messages, |it| message(it, &mut in_arguments))?;
    if messages.is_empty() {
        let problem = "is required, with at least one message";
        return Err(ApiError::field("missing_required_parameter", "messages", problem));
    }
    let mut conversation = Conversation::from(messages);
    conversation.variables = fields.chat_template_kwargs;
    if let Some(name) = OWN_VARIABLES.iter().find(|&&it| conversation.variables.contains_key(it)) {
        let param = format!("chat_template_kwargs.{name}");
        return Err(ApiError::unsupported(&param, "is set by the server; leave it out"));
    }
    let by_effort = match fields.reasoning_effort.as_deref() {
        None => None,
        Some("none") => Some(false),
        Some(_) => {
            let problem = "can only be \"none\"; use enable_thinking";
            return Err(ApiError::unsupported("reasoning_effort", problem));
        }
    };
    if let Some(thinks) = fields.enable_thinking.or(by_effort) {
        conversation.variables.insert("enable_thinking".to_owned(), thinks.into());
    }
    Ok(conversation)
}

fn message(fields: MessageFields, in_arguments: &mut ItemCount) -> ApiResult<Message> {
    refuse_unless("audio", fields.audio.as_ref(), "null")?;
    refuse_unless("function_call", fields.function_call.as_ref(), "null")?;
    let role = match fields.role.as_str() {
        "developer" => "system",
        role @ ("system" | "user" | "assistant" | "tool") => role,
        other => {
            let problem =
                format!("must be system, developer, user, assistant or tool, not {other:?}");
            return Err(ApiError::invalid("role", problem));
        }
    };
    let content = match fields.content {
        Some(Value::String(text)) => text,
        Some(Value::Array(parts)) => json::each("content", parts, text_of)?.join("\n"),
        Some(_) => return Err(ApiError::wrong_type("content", "must be a string or a list")),
        None if role == "assistant" => String::new(),
        None => return Err(ApiError::missing("content")),
    };
    let calls = json::each("tool_calls", fields.tool_calls, |call: ToolCall| {
        let function = json::nested("function", call.function, |it| function(it, in_arguments))?;
        Ok(json!({ "id": call.id, "type": "function", "function": function }))
    })?;
    let mut message = Message::new(role, content);
    message.tool_calls = Some(calls).filter(|calls| !calls.is_empty());
    message.tool_call_id = fields.tool_call_id;
    message.name = fields.name;
    message.reasoning_content = fields.reasoning_content;
    Ok(message)
}

fn text_of(part: ContentPart) -> ApiResult<String> {
    if part.r#type != "text" {
        let problem = format!("is {:?}, but only text is supported", part.r#type);
        return Err(ApiError::unsupported("type", problem));
    }
    part.text.ok_or_else(|| ApiError::missing("text"))
}

/// OpenAI sends a call's arguments as a string of JSON, and templates want the object.
fn function(call: FunctionCall, in_arguments: &mut ItemCount) -> ApiResult<Value> {
    let arguments = match call.arguments {
        Value::Object(arguments) => arguments,
        Value::String(text) if text.is_empty() => Object::new(),
        Value::String(text) => {
            in_arguments.add(text.as_bytes()).map_err(|error| error.about("arguments"))?;
            serde_json::from_str(&text).map_err(|error| {
                ApiError::invalid("arguments", format!("is not a JSON object: {error}"))
            })?
        }
        _ => return Err(ApiError::wrong_type("arguments", "must be a string or an object")),
    };
    Ok(json!({ "name": call.name, "arguments": arguments }))
}

/// What the model continues: the conversation or, if it has no template, the messages' text.
pub(super) fn prompt(conversation: Conversation, model: &Model) -> ApiResult<Prompt> {
    let template = model.chat_template();
    let lacks = |variable| !template.is_some_and(|source| source.contains(variable));
    let problem = "cannot be shown to this model, whose chat template has no tools; \
        give the server another with --template";
    if !conversation.tools.is_empty() && lacks("tools") {
        return Err(ApiError::unsupported("tools", problem));
    }
    let caller = conversation.messages.iter().position(|message| message.tool_calls.is_some());
    if let Some(index) = caller.filter(|_| lacks("tool_calls")) {
        return Err(ApiError::unsupported(&format!("messages[{index}].tool_calls"), problem));
    }
    if template.is_some() {
        return Ok(Prompt::Chat(conversation));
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
