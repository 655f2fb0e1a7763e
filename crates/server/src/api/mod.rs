//! From a request's JSON to the engine's requests, in two steps: an [`Ask`] is all that can be
//! checked without the model, and a [`Plan`] is that ask made out for a model.

mod body;
mod fields;
mod form;
mod messages;
mod sampling;
mod tokenize;
mod unsupported;

use std::time::Instant;

use serde_json::Value;
use trefoil::{Conversation, Model, Prompt, Request};

pub(crate) use self::body::BodyReader;
pub(crate) use self::fields::Fields;
use self::fields::convert;
use self::form::Form;
use self::sampling::Overrides;
pub(crate) use self::tokenize::Tokenize;
use crate::Config;
use crate::error::{ApiError, ApiResult};
use crate::pool::Lease;
use crate::reply::{Endpoint, Parser, Plan, Style, Thinking};

/// For one request: `n` times its prompts.
const MAX_REPLIES: usize = 32;
const MAX_TOP_LOGPROBS: usize = 20;
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;
/// OpenAI's default for `/v1/completions`.
const COMPLETION_TOKENS: usize = 16;
/// The default in a chat with a model that has no template, and so never ends its turn.
const CONTINUATION_TOKENS: usize = 128;

pub(crate) struct Ask {
    pub(crate) model: Option<String>,
    input: Input,
    n: usize,
    max_tokens: Option<usize>,
    stop: Vec<String>,
    sampling: Overrides,
    form: Form,
    logprobs: Option<usize>,
    receipt: bool,
    style: Style,
}

enum Input {
    Chat(Conversation),
    Prompts(Vec<Prompt>),
}

/// Reads a request to `/v1/chat/completions`.
pub(crate) fn chat(mut fields: Fields) -> ApiResult<Ask> {
    let mut conversation = messages::parse(&mut fields)?;
    let mut form = Form::parse(&mut fields)?;
    conversation.tools = form.parse_tools(&mut fields)?;
    let top = fields.within("top_logprobs", 0..=MAX_TOP_LOGPROBS)?.unwrap_or(0);
    let logprobs = fields.flag("logprobs")?.then_some(top);
    if logprobs.is_none() && top > 0 {
        return Err(ApiError::invalid("top_logprobs", "needs logprobs to be true"));
    }
    Ask::parse(fields, Input::Chat(conversation), form, logprobs)
}

/// Reads a request to `/v1/completions`.
pub(crate) fn completion(mut fields: Fields) -> ApiResult<Ask> {
    let prompt = |value| match value {
        Value::Array(_) => convert("prompt", value).map(Prompt::Ids),
        _ => convert("prompt", value).map(Prompt::Text),
    };
    let prompts = match fields.required("prompt")? {
        Value::Array(items) if items.first().is_some_and(|first| !first.is_number()) => items,
        one => vec![one],
    };
    let prompts = prompts.into_iter().map(prompt).collect::<ApiResult<_>>()?;
    let logprobs = fields.within("logprobs", 0..=MAX_TOP_LOGPROBS)?;
    let form = Form::parse(&mut fields)?;
    Ask::parse(fields, Input::Prompts(prompts), form, logprobs)
}

fn stop(fields: &mut Fields) -> ApiResult<Vec<String>> {
    let stops: Vec<String> = match fields.optional("stop")? {
        Some(Value::String(one)) => vec![one],
        Some(several) => convert("stop", several)?,
        None => Vec::new(),
    };
    let fits = |stop: &String| (1..=MAX_STOP_BYTES).contains(&stop.len());
    if stops.len() > MAX_STOPS || !stops.iter().all(fits) {
        let problem = format!("takes up to {MAX_STOPS} strings of 1 to {MAX_STOP_BYTES} bytes");
        return Err(ApiError::invalid("stop", problem));
    }
    Ok(stops)
}

impl Ask {
    fn parse(
        mut fields: Fields,
        input: Input,
        form: Form,
        logprobs: Option<usize>,
    ) -> ApiResult<Self> {
        unsupported::refuse(&mut fields)?;
        let endpoint = match input {
            Input::Chat(_) => Endpoint::Chat,
            Input::Prompts(_) => Endpoint::Completion,
        };
        let streams_usage = fields.peek("stream_options").is_some()
            && fields.object("stream_options")?.flag("include_usage")?;
        let streams = fields.flag("stream")?;
        let ask = Self {
            model: fields.optional("model")?,
            input,
            n: fields.within("n", 1..=MAX_REPLIES)?.unwrap_or(1),
            max_tokens: fields
                .optional("max_completion_tokens")?
                .or(fields.optional("max_tokens")?),
            stop: stop(&mut fields)?,
            sampling: Overrides::parse(&mut fields)?,
            form,
            logprobs,
            receipt: fields.flag("receipt")?,
            style: Style { endpoint, streams, streams_usage, has_logprobs: logprobs.is_some() },
        };
        if ask.replies() > MAX_REPLIES {
            let problem = format!("makes {} replies; the limit is {MAX_REPLIES}", ask.replies());
            return Err(ApiError::invalid("prompt", problem));
        }
        Ok(ask)
    }

    pub(crate) fn replies(&self) -> usize {
        match &self.input {
            Input::Chat(_) => self.n,
            Input::Prompts(prompts) => self.n * prompts.len(),
        }
    }

    /// Tokenizes, so it may block.
    pub(crate) fn plan(self, lease: &Lease, config: &Config, arrived: Instant) -> ApiResult<Plan> {
        let model = &*lease.model;
        let (prompts, param, default_tokens) = match self.input {
            Input::Prompts(prompts) => (prompts, "prompt", Some(COMPLETION_TOKENS)),
            Input::Chat(conversation) => {
                let limit = model.chat_template().is_none().then_some(CONTINUATION_TOKENS);
                (vec![messages::prompt(conversation, model)?], "messages", limit)
            }
        };
        let vocabulary = lease.entry.traits().map_or(0, |traits| traits.vocabulary);
        let mut sampling = self.sampling.apply(model.recommended_sampling(), vocabulary)?;
        sampling.seed = sampling.seed.or(config.seed);
        let mut requests = Vec::new();
        let mut thinking = Thinking::Never;
        for prompt in prompts {
            let ids =
                model.encode(&prompt).map_err(|error| ApiError::from_engine(&error, param))?;
            if matches!(prompt, Prompt::Chat(_)) {
                thinking = thinking_after(&ids, model);
            }
            let mut request = Request::new(Prompt::Ids(ids));
            request.sampling = sampling.clone();
            request.max_tokens = self.max_tokens.or(default_tokens);
            request.stop.clone_from(&self.stop);
            request.constraint = self.form.constraint(thinking);
            request.logprobs = self.logprobs;
            request.receipt = self.receipt;
            request.deadline = arrived.checked_add(config.request_timeout);
            for choice in 0..self.n as u32 {
                request.sampling.choice = choice;
                requests.push(request.clone());
            }
        }
        Ok(Plan {
            requests,
            n: self.n,
            parser: Parser::new(thinking, self.form.tool_names()),
            style: self.style,
            grammar_param: self.form.param(),
        })
    }
}

/// A template may open the thought for the model, or close it to turn thinking off.
fn thinking_after(prompt: &[u32], model: &Model) -> Thinking {
    /// Enough for a tag and its line breaks, at a byte a token.
    const TAIL_TOKENS: usize = 16;
    if !model.chat_template().is_some_and(|source| source.contains("think>")) {
        return Thinking::Never;
    }
    let tail = &prompt[prompt.len().saturating_sub(TAIL_TOKENS)..];
    let tail: Vec<u8> = tail.iter().flat_map(|&id| model.token_bytes(id)).copied().collect();
    match tail.trim_ascii_end() {
        tail if tail.ends_with(b"<think>") => Thinking::Begun,
        tail if tail.ends_with(b"</think>") => Thinking::Never,
        _ => Thinking::Possible,
    }
}
