//! Reads requests to `/v1/chat/completions` and `/v1/completions`.

use serde::Deserialize;
use serde_json::Value;

use super::ask::{Ask, Input};
use super::form::Form;
use super::json::{self, Object, check_range};
use super::prompts::Prompts;
use super::sampling::Overrides;
use super::tools::{self, Tools};
use super::unsupported::{self, CONVERSATION_FIELDS};
use super::{messages, schema};
use crate::error::{ApiError, ApiResult};
use crate::reply::{Endpoint, Style};

/// For one request: `n` times its prompts.
const MAX_REPLIES: usize = 32;
const MAX_TOP_LOGPROBS: usize = 20;
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChatFields {
    logprobs: bool,
    top_logprobs: usize,
}

#[derive(Deserialize)]
struct CompletionFields {
    prompt: Prompts,
    logprobs: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SharedFields {
    model: Option<String>,
    n: Option<usize>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
    stop: Option<Stops>,
    stream: bool,
    stream_options: Option<Value>,
    receipt: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StreamOptions {
    include_usage: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "invalid type: expected a string or a list of strings")]
enum Stops {
    One(String),
    Many(Vec<String>),
}

pub(crate) fn chat(body: &Object) -> ApiResult<Ask> {
    let mut conversation = messages::read(body)?;
    let (tools, shown) = tools::read(body)?;
    conversation.tools = shown;
    let ChatFields { logprobs, top_logprobs } = json::read(body)?;
    check_range("top_logprobs", Some(top_logprobs), 0..=MAX_TOP_LOGPROBS)?;
    if !logprobs && top_logprobs > 0 {
        return Err(ApiError::invalid("top_logprobs", "needs logprobs to be true"));
    }
    unsupported::refuse(body, &[CONVERSATION_FIELDS, &["top_logprobs"]].concat())?;
    ask(body, Input::Chat(conversation), tools, logprobs.then_some(top_logprobs))
}

pub(crate) fn completion(body: &Object) -> ApiResult<Ask> {
    let CompletionFields { prompt, logprobs } = json::read(body)?;
    check_range("logprobs", logprobs, 0..=MAX_TOP_LOGPROBS)?;
    unsupported::refuse(body, &[])?;
    ask(body, Input::Prompts(prompt.into()), Tools::default(), logprobs)
}

/// Adds the fields that both routes have.
fn ask(body: &Object, input: Input, tools: Tools, logprobs: Option<usize>) -> ApiResult<Ask> {
    let fields: SharedFields = json::read(body)?;
    check_range("n", fields.n, 1..=MAX_REPLIES)?;
    let stream_options = match fields.stream_options {
        Some(options) => json::nested("stream_options", options, Ok)?,
        None => StreamOptions::default(),
    };
    let style = Style {
        endpoint: match input {
            Input::Chat(_) => Endpoint::Chat,
            Input::Prompts(_) => Endpoint::Completion,
        },
        streams: fields.stream,
        streams_usage: stream_options.include_usage,
        has_logprobs: logprobs.is_some(),
    };
    let ask = Ask {
        model: fields.model,
        input,
        n: fields.n.unwrap_or(1),
        max_tokens: fields.max_completion_tokens.or(fields.max_tokens),
        stop: stop_strings(fields.stop)?,
        sampling: Overrides::read(body)?,
        form: Form { schema: schema::read(body)?, tools },
        logprobs,
        receipt: fields.receipt,
        style,
    };
    if ask.replies() > MAX_REPLIES {
        let problem = format!("makes {} replies; the limit is {MAX_REPLIES}", ask.replies());
        return Err(ApiError::invalid("prompt", problem));
    }
    Ok(ask)
}

fn stop_strings(stops: Option<Stops>) -> ApiResult<Vec<String>> {
    let stops = match stops {
        None => Vec::new(),
        Some(Stops::One(stop)) => vec![stop],
        Some(Stops::Many(stops)) => stops,
    };
    let fits = |stop: &String| (1..=MAX_STOP_BYTES).contains(&stop.len());
    if stops.len() > MAX_STOPS || !stops.iter().all(fits) {
        let problem = format!("takes up to {MAX_STOPS} strings of 1 to {MAX_STOP_BYTES} bytes");
        return Err(ApiError::invalid("stop", problem));
    }
    Ok(stops)
}
