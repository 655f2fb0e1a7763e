//! A conversation, from OpenAI's form to the one that chat templates expect.

use serde_json::{Map, Value, json};
use trefoil::{Conversation, Message, Model, Prompt};

use super::fields::{ItemCount, convert};
use super::{Fields, unsupported};
use crate::error::{ApiError, ApiResult};

/// The variables that a template gets from us, whatever `chat_template_kwargs` says.
const OWN_VARIABLES: [&str; 5] =
    ["messages", "tools", "add_generation_prompt", "bos_token", "eos_token"];

pub(super) fn parse(fields: &mut Fields) -> ApiResult<Conversation> {
    // The template writes the special tokens.
    unsupported::refuse_unless(fields, "add_special_tokens", "false")?;
    let mut in_arguments = ItemCount::default();
    let messages = fields.objects("messages")?.into_iter();
    let messages = messages.map(|fields| message(fields, &mut in_arguments));
    let mut conversation = Conversation::from(messages.collect::<ApiResult<Vec<_>>>()?);
    if conversation.messages.is_empty() {
        let problem = "is required, with at least one message";
        return Err(ApiError::field("missing_required_parameter", "messages", problem));
    }
    let variables: Option<Map<_, _>> = fields.optional("chat_template_kwargs")?;
    conversation.variables = variables.unwrap_or_default();
    if let Some(name) = OWN_VARIABLES.iter().find(|&&it| conversation.variables.contains_key(it)) {
        let param = format!("chat_template_kwargs.{name}");
        return Err(ApiError::unsupported(&param, "is set by the server; leave it out"));
    }
    let by_effort = match fields.optional::<String>("reasoning_effort")?.as_deref() {
        None => None,
        Some("none") => Some(false),
        Some(_) => {
            let problem = "can only be \"none\"; use enable_thinking";
            return Err(ApiError::unsupported("reasoning_effort", problem));
        }
    };
    if let Some(thinks) = fields.optional::<bool>("enable_thinking")?.or(by_effort) {
        conversation.variables.insert("enable_thinking".to_owned(), thinks.into());
    }
    Ok(conversation)
}

fn message(mut fields: Fields, in_arguments: &mut ItemCount) -> ApiResult<Message> {
    for name in ["audio", "function_call"] {
        unsupported::refuse_unless(&mut fields, name, "null")?;
    }
    let role: String = fields.required("role")?;
    let role = match role.as_str() {
        "developer" => "system",
        role @ ("system" | "user" | "assistant" | "tool") => role,
        other => {
            let problem =
                format!("must be system, developer, user, assistant or tool, not {other:?}");
            return Err(ApiError::invalid(&fields.path("role"), problem));
        }
    };
    let content = match fields.peek("content") {
        Some(Value::Array(_)) => {
            let parts = fields.objects("content")?.into_iter().map(text_part);
            parts.collect::<ApiResult<Vec<_>>>()?.join("\n")
        }
        None if role == "assistant" => String::new(),
        _ => fields.required("content")?,
    };
    let calls = fields.objects("tool_calls")?.into_iter().map(|call| tool_call(call, in_arguments));
    let mut message = Message::new(role, content);
    message.tool_calls = Some(calls.collect::<ApiResult<Vec<_>>>()?).filter(|it| !it.is_empty());
    message.tool_call_id = fields.optional("tool_call_id")?;
    message.name = fields.optional("name")?;
    message.reasoning_content = fields.optional("reasoning_content")?;
    Ok(message)
}

fn text_part(mut part: Fields) -> ApiResult<String> {
    match part.required::<String>("type")?.as_str() {
        "text" => part.required("text"),
        other => Err(ApiError::unsupported(
            &part.path("type"),
            format!("is {other:?}, but only text is supported"),
        )),
    }
}

/// OpenAI sends a call's arguments as a string of JSON, and templates want the object.
fn tool_call(mut call: Fields, in_arguments: &mut ItemCount) -> ApiResult<Value> {
    let mut function = call.object("function")?;
    let (name, path): (String, _) = (function.required("name")?, function.path("arguments"));
    let arguments: Map<String, Value> = match function.required("arguments")? {
        Value::String(text) if text.is_empty() => Map::new(),
        Value::String(text) => {
            in_arguments.add(text.as_bytes()).map_err(|error| error.about(&path))?;
            let problem = |error| format!("is not a JSON object: {error}");
            serde_json::from_str(&text).map_err(|error| ApiError::invalid(&path, problem(error)))?
        }
        other => convert(&path, other)?,
    };
    let id: Option<String> = call.optional("id")?;
    let function = json!({ "name": name, "arguments": arguments });
    Ok(json!({ "id": id, "type": "function", "function": function }))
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
