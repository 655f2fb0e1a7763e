//! The conversation in a request to `/v1/chat/completions`.

use serde::Deserialize;
use serde_json::Value;
use trefoil::{Conversation, Message};

use super::json::{self, ItemCount, Object};
use super::unsupported::refuse_unless;
use super::{conversation, tools};
use crate::error::{ApiError, ApiResult};

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConversationFields {
    messages: Vec<Value>,
    reasoning_effort: Option<String>,
    continue_final_message: bool,
}

#[derive(Deserialize)]
struct MessageFields {
    role: String,
    content: Option<Value>,
    #[serde(default)]
    tool_calls: Vec<Value>,
    tool_call_id: Option<String>,
    name: Option<String>,
    reasoning_content: Option<String>,
    /// vLLM's name for that.
    reasoning: Option<Value>,
    audio: Option<Value>,
    function_call: Option<Value>,
}

#[derive(Deserialize)]
struct ToolCall {
    id: Option<String>,
    function: Value,
}

#[derive(Deserialize)]
struct FunctionCall {
    name: String,
    arguments: Option<Value>,
}

pub(super) fn read(body: &Object) -> ApiResult<Conversation> {
    // The template writes the special tokens.
    refuse_unless("add_special_tokens", body.get("add_special_tokens"), "false")?;
    let fields: ConversationFields = json::read(body)?;
    if !fields.continue_final_message {
        refuse_unless("add_generation_prompt", body.get("add_generation_prompt"), "true")?;
    }
    let mut in_arguments = ItemCount::default();
    let messages = json::each("messages", fields.messages, |it| message(it, &mut in_arguments))?;
    let mut chat = conversation::new(body, "messages", messages)?;
    chat.continue_final_message = fields.continue_final_message;
    conversation::set_effort(&mut chat, "reasoning_effort", fields.reasoning_effort.as_deref())?;
    tools::offer(&mut chat, tools::of_chat(body)?, tools::Choice::of_openai(body)?)?;
    Ok(chat)
}

fn message(fields: MessageFields, in_arguments: &mut ItemCount) -> ApiResult<Message> {
    refuse_unless("audio", fields.audio.as_ref(), "null")?;
    refuse_unless("function_call", fields.function_call.as_ref(), "null")?;
    let role =
        conversation::role(&fields.role, &["system", "developer", "user", "assistant", "tool"])?;
    if fields.content.is_none() && matches!(role, "system" | "user") {
        return Err(ApiError::missing("content"));
    }
    let calls = json::each("tool_calls", fields.tool_calls, |call: ToolCall| {
        json::nested("function", call.function, |FunctionCall { name, arguments }| {
            conversation::call(call.id, name, arguments, in_arguments)
        })
    })?;
    let text = if role == "tool" { conversation::result } else { conversation::optional_text };
    let mut message = Message::new(role, text("content", fields.content)?);
    message.tool_calls = Some(calls).filter(|calls| !calls.is_empty());
    message.tool_call_id = fields.tool_call_id;
    message.name = fields.name;
    message.reasoning_content =
        fields.reasoning_content.or_else(|| Some(fields.reasoning?.as_str()?.to_owned()));
    Ok(message)
}
