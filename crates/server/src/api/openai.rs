//! Reads requests to `/v1/chat/completions` and `/v1/completions`.

use serde::Deserialize;
use trefoil::{Infill, Prompt};

use super::ask::{Ask, Input, MAX_TOP_LOGPROBS, Stops};
use super::json::{self, Object, check_range};
use super::prompts::Prompts;
use super::unsupported::{self, CONVERSATION_FIELDS};
use super::{messages, schema};
use crate::error::{ApiError, ApiResult};
use crate::reply::Api;

/// For one request: `n` times its prompts.
const MAX_REPLIES: usize = 32;
/// OpenAI's default for `/v1/completions`.
const COMPLETION_TOKENS: i64 = 16;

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
    #[serde(default)]
    echo: bool,
    #[serde(default)]
    suffix: String,
    parse_special: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SharedFields {
    n: Option<usize>,
    max_tokens: Option<i64>,
    max_completion_tokens: Option<i64>,
    stop: Option<Stops>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StreamOptions {
    include_usage: bool,
}

pub(crate) fn chat(body: &Object) -> ApiResult<Ask> {
    let mut chat = messages::read(body)?;
    chat.reply.get_or_insert_default().schema = schema::of_response_format(body)?;
    let ChatFields { logprobs, top_logprobs } = json::read(body)?;
    check_range("top_logprobs", Some(top_logprobs), 0..=MAX_TOP_LOGPROBS)?;
    if !logprobs && top_logprobs > 0 {
        return Err(ApiError::invalid("top_logprobs", "needs logprobs to be true"));
    }
    unsupported::refuse(body, &[CONVERSATION_FIELDS, &["top_logprobs"]].concat())?;
    let api = Api::Chat { streams_usage: streams_usage(body)? };
    let mut ask = Ask::new(body, api, Input::Chat(chat))?;
    ask.logprobs = logprobs.then_some(top_logprobs);
    with_shared_fields(body, ask)
}

pub(crate) fn completion(body: &Object) -> ApiResult<Ask> {
    let CompletionFields { prompt, logprobs, echo, suffix, parse_special } = json::read(body)?;
    check_range("logprobs", logprobs, 0..=MAX_TOP_LOGPROBS)?;
    unsupported::refuse(body, &["echo", "parse_special", "suffix"])?;
    let prompts = Vec::from(prompt).into_iter().map(|prompt| match prompt {
        Prompt::Text(text) if !suffix.is_empty() && !echo => {
            Ok(Prompt::Infill(Infill::new(text, &suffix)))
        }
        _ if !suffix.is_empty() => {
            Err(ApiError::invalid("suffix", "needs a prompt of text, and no echo"))
        }
        Prompt::Text(text) if parse_special != Some(false) => Ok(Prompt::Special(text)),
        other => Ok(other),
    });
    let prompts = prompts.take(MAX_REPLIES + 1).collect::<ApiResult<_>>()?;
    let input = Input::Prompts { prompts, schema: schema::of_response_format(body)?, echoes: echo };
    let mut ask = Ask::new(body, Api::Completion { streams_usage: streams_usage(body)? }, input)?;
    ask.logprobs = logprobs;
    ask.set_max_tokens("max_tokens", Some(COMPLETION_TOKENS))?;
    with_shared_fields(body, ask)
}

fn streams_usage(body: &Object) -> ApiResult<bool> {
    let options = json::given(body, "stream_options").cloned();
    Ok(json::optional::<StreamOptions>("stream_options", options)?.include_usage)
}

fn with_shared_fields(body: &Object, mut ask: Ask) -> ApiResult<Ask> {
    let fields: SharedFields = json::read(body)?;
    check_range("n", fields.n, 1..=MAX_REPLIES)?;
    ask.n = fields.n.unwrap_or(1);
    ask.set_max_tokens("max_tokens", fields.max_tokens)?;
    ask.set_max_tokens("max_completion_tokens", fields.max_completion_tokens)?;
    ask.set_stops("stop", fields.stop)?;
    if ask.replies() > MAX_REPLIES {
        return Err(ApiError::invalid("prompt", format!("makes more than {MAX_REPLIES} replies")));
    }
    Ok(ask)
}
