//! Reads requests to `/v1/messages`, in Anthropic's form.

use serde::Deserialize;
use serde_json::{Value, json};
use trefoil::Message;

use super::ask::{Ask, Input, Stops};
use super::conversation::{self, optional_text};
use super::json::{self, ItemCount, Object};
use super::tools::Choice;
use super::unsupported::{self, THINKING_FIELDS, refuse_each};
use super::{schema, tools};
use crate::error::{ApiError, ApiResult};
use crate::reply::Api;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    messages: Vec<Value>,
    system: Option<Value>,
    max_tokens: Option<i64>,
    stop_sequences: Option<Stops>,
    tool_choice: Option<Value>,
    thinking: Option<Value>,
    output_config: Option<Value>,
    /// Where the format was while it was in beta.
    output_format: Option<Value>,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    content: Value,
}

/// Any kind of content block.
#[derive(Deserialize)]
struct Block {
    r#type: String,
    text: Option<String>,
    thinking: Option<String>,
    id: Option<String>,
    name: Option<String>,
    input: Option<Value>,
    tool_use_id: Option<String>,
    content: Option<Value>,
    #[serde(default)]
    is_error: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolChoice {
    r#type: Option<String>,
    name: Option<String>,
    disable_parallel_tool_use: bool,
}

#[derive(Default, Deserialize)]
struct Thinking {
    r#type: Option<String>,
}

#[derive(Default, Deserialize)]
struct OutputConfig {
    effort: Option<String>,
    format: Option<Value>,
}

pub(crate) fn read(body: &Object) -> ApiResult<Ask> {
    if json::given(body, "thread").is_some() {
        let problem = "cannot be used: this server stores nothing, so send every message";
        return Err(ApiError::field("thread_unsupported_request", "thread", problem));
    }
    refuse_each(body, [("compaction", "null"), ("container", "null"), ("mcp_servers", "[]")])?;
    unsupported::refuse_elsewhere(
        body,
        &[THINKING_FIELDS, &["max_tokens", "tool_choice", "tools"]].concat(),
    )?;
    let fields: Fields = json::read(body)?;
    let turns = json::each("messages", fields.messages, pieces)?;
    let system = optional_text("system", fields.system)?;
    // Without turns there must be no message at all, so that the request is refused.
    let system = (!system.is_empty() && !turns.is_empty()).then(|| Message::system(system));
    let messages = conversation::into_turns(system.into_iter().chain(turns.into_iter().flatten()));
    let is_prefill = |last: &Message| last.role == "assistant" && last.tool_calls.is_none();
    let mut chat = conversation::new(body, "messages", messages)?;
    chat.continue_final_message = chat.messages.last().is_some_and(is_prefill);

    if let Thinking { r#type: Some(mode) } = json::optional("thinking", fields.thinking)? {
        chat.variables.entry("enable_thinking").or_insert(json!(mode != "disabled"));
    }
    let OutputConfig { effort, format } = json::optional("output_config", fields.output_config)?;
    conversation::set_effort(&mut chat, "output_config.effort", effort.as_deref())?;
    let choice = choice(json::optional("tool_choice", fields.tool_choice)?)?;
    tools::offer(&mut chat, tools::of_functions(body, "custom")?, choice)?;
    schema::check_size(body, "output_config")?;
    schema::check_size(body, "output_format")?;
    chat.reply.get_or_insert_default().schema =
        schema::of_format("output_config.format", format.or(fields.output_format))?;

    let mut ask = Ask::new(body, Api::Anthropic, Input::Chat(chat))?;
    ask.set_max_tokens("max_tokens", fields.max_tokens)?;
    ask.set_stops("stop_sequences", fields.stop_sequences)?;
    Ok(ask)
}

fn choice(given: ToolChoice) -> ApiResult<Choice> {
    let auto = Choice { one_call: given.disable_parallel_tool_use, ..Choice::default() };
    match (given.r#type.as_deref(), given.name) {
        (None | Some("auto"), _) => Ok(auto),
        (Some("none"), _) => Ok(Choice { hides_tools: true, ..auto }),
        (Some("any"), _) => Ok(Choice { must_call: true, ..auto }),
        (Some("tool"), Some(name)) => {
            Ok(Choice { must_call: true, one_call: true, allowed: Some(vec![name]), ..auto })
        }
        (Some("tool"), None) => Err(ApiError::missing("tool_choice.name")),
        (Some(_), _) => {
            Err(ApiError::invalid("tool_choice.type", "must be auto, any, tool or none"))
        }
    }
}

/// A turn's blocks, as messages. A tool's result is one of its own.
fn pieces(turn: Turn) -> ApiResult<Vec<Message>> {
    let role = conversation::role(&turn.role, &["user", "assistant", "system"])?;
    let Value::Array(blocks) = turn.content else {
        return Ok(vec![Message::new(role, conversation::text("content", turn.content)?)]);
    };
    let mut pieces = Vec::<Message>::new();
    for piece in json::each("content", blocks, |block| piece(block, role))? {
        match pieces.last_mut().filter(|last| last.role == "user" && piece.role == "user") {
            Some(last) => last.content.extend(["\n", &piece.content]),
            None => pieces.push(piece),
        }
    }
    Ok(pieces)
}

fn piece(block: Block, role: &str) -> ApiResult<Message> {
    let required = |name, value: Option<String>| value.ok_or_else(|| ApiError::missing(name));
    match block.r#type.as_str() {
        "text" => Ok(Message::new(role, required("text", block.text)?)),
        "thinking" | "redacted_thinking" => {
            Ok(conversation::thought_piece(block.thinking.unwrap_or_default()))
        }
        "tool_use" => {
            let name = required("name", block.name)?;
            let input = block.input.filter(Value::is_object);
            conversation::call(block.id, name, input, &mut ItemCount::default())
                .map(conversation::call_piece)
        }
        "tool_result" => {
            let result = conversation::result("content", block.content)?;
            // No template has a place for the flag.
            let result = if block.is_error { format!("Error: {result}") } else { result };
            Ok(Message::tool(required("tool_use_id", block.tool_use_id)?, result))
        }
        other => Err(conversation::not_text(other)),
    }
}
