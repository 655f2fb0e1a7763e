//! Reads requests to `/v1/responses`.

use serde::Deserialize;
use serde_json::{Value, json};
use trefoil::Message;

use super::ask::{Ask, Input, MAX_TOP_LOGPROBS};
use super::conversation::{self, optional_text};
use super::json::{self, ItemCount, Object, check_range};
use super::unsupported::{self, THINKING_FIELDS, refuse_each, refuse_unless};
use super::{schema, tools};
use crate::error::{ApiError, ApiResult};
use crate::reply::Api;

const NOT_STORED: &str = "cannot be used: this server stores nothing, so send every item in input";

/// The fields that a response repeats, and their defaults.
const REPEATED: [(&str, &str); 10] = [
    ("instructions", "null"),
    ("max_output_tokens", "null"),
    ("metadata", "{}"),
    ("parallel_tool_calls", "true"),
    ("reasoning", "null"),
    ("temperature", "null"),
    ("text", r#"{"format": {"type": "text"}}"#),
    ("tool_choice", "\"auto\""),
    ("tools", "[]"),
    ("top_p", "null"),
];

#[derive(Deserialize)]
struct Fields {
    input: Value,
    instructions: Option<String>,
    max_output_tokens: Option<i64>,
    reasoning: Option<Value>,
    text: Option<Value>,
    #[serde(default)]
    include: Vec<String>,
    top_logprobs: Option<usize>,
}

#[derive(Default, Deserialize)]
struct Reasoning {
    effort: Option<String>,
}

#[derive(Default, Deserialize)]
struct Text {
    format: Option<Value>,
    verbosity: Option<Value>,
}

/// Any kind of item in `input`.
#[derive(Deserialize)]
struct Item {
    r#type: Option<String>,
    role: Option<String>,
    content: Option<Value>,
    summary: Option<Value>,
    call_id: Option<String>,
    name: Option<String>,
    arguments: Option<Value>,
    output: Option<Value>,
}

pub(crate) fn read(body: &Object) -> ApiResult<Ask> {
    refuse_unsupported(body)?;
    let fields: Fields = json::read(body)?;
    let mut in_arguments = ItemCount::default();
    let items = match fields.input {
        Value::String(text) => vec![Message::user(text)],
        Value::Array(items) => json::each("input", items, |it| message(it, &mut in_arguments))?,
        _ => return Err(ApiError::wrong_type("input", "must be a string or a list")),
    };
    let system = fields.instructions.filter(|text| !text.is_empty()).map(Message::system);
    let messages = conversation::into_turns(system.into_iter().chain(items));
    let mut chat = conversation::new(body, "input", messages)?;
    let Reasoning { effort } = json::optional("reasoning", fields.reasoning)?;
    conversation::set_effort(&mut chat, "reasoning.effort", effort.as_deref())?;
    tools::offer(
        &mut chat,
        tools::of_functions(body, "function")?,
        tools::Choice::of_openai(body)?,
    )?;
    schema::check_size(body, "text")?;
    let Text { format, verbosity } = json::optional("text", fields.text)?;
    refuse_unless("text.verbosity", verbosity.as_ref(), "\"medium\"")?;
    chat.reply.get_or_insert_default().schema = schema::of_format("text.format", format)?;

    let mut ask = Ask::new(body, Api::Responses { repeated: repeated(body) }, Input::Chat(chat))?;
    ask.set_max_tokens("max_output_tokens", fields.max_output_tokens)?;
    check_range("top_logprobs", fields.top_logprobs, 0..=MAX_TOP_LOGPROBS)?;
    let wants_logprobs = fields.include.iter().any(|it| it == "message.output_text.logprobs");
    ask.logprobs = fields.top_logprobs.filter(|&top| top > 0).or(wants_logprobs.then_some(0));
    Ok(ask)
}

fn refuse_unsupported(body: &Object) -> ApiResult<()> {
    for name in ["previous_response_id", "conversation", "prompt"] {
        if json::given(body, name).is_some() {
            return Err(ApiError::unsupported(name, NOT_STORED));
        }
    }
    refuse_each(
        body,
        [("background", "false"), ("context_management", "[]"), ("moderation", "null")],
    )?;
    unsupported::refuse_elsewhere(
        body,
        &[THINKING_FIELDS, &["tool_choice", "tools", "top_logprobs"]].concat(),
    )
}

fn repeated(body: &Object) -> Value {
    let field = |(name, default): (&str, &str)| {
        let given = json::given(body, name).cloned();
        (name.to_owned(), given.or_else(|| default.parse().ok()).unwrap_or_default())
    };
    let mut fields: Value = REPEATED.into_iter().map(field).collect();
    fields["store"] = json!(false);
    fields
}

fn message(item: Item, in_arguments: &mut ItemCount) -> ApiResult<Message> {
    let required = |name, value: Option<String>| value.ok_or_else(|| ApiError::missing(name));
    match item.r#type.as_deref().unwrap_or("message") {
        "message" => {
            let role = required("role", item.role)?;
            let role = conversation::role(&role, &["system", "developer", "user", "assistant"])?;
            Ok(Message::new(role, optional_text("content", item.content)?))
        }
        "reasoning" => {
            let thought = optional_text("content", item.content)?;
            let summary = optional_text("summary", item.summary)?;
            Ok(conversation::thought_piece(if thought.is_empty() { summary } else { thought }))
        }
        "function_call" => {
            let name = required("name", item.name)?;
            conversation::call(item.call_id, name, item.arguments, in_arguments)
                .map(conversation::call_piece)
        }
        "function_call_output" => Ok(Message::tool(
            required("call_id", item.call_id)?,
            conversation::result("output", item.output)?,
        )),
        "item_reference" => Err(ApiError::unsupported("id", NOT_STORED)),
        other => Err(conversation::not_text(other)),
    }
}
