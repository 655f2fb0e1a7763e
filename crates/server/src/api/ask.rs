//! A checked request for replies, and how it becomes the engine's requests.

use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::Value;
use trefoil::{Constraint, Conversation, Model, Prompt, Request, Task};

use super::conversation;
use super::json::{self, Object, check_range};
use super::sampling::Overrides;
use crate::Config;
use crate::archive::Archive;
use crate::error::{ApiError, ApiResult};
use crate::pool::Lease;
use crate::reply::{Api, Cutoff, Echo, Plan};

/// The default in a chat with a model that has no template, and so never ends its turn.
const CONTINUATION_TOKENS: usize = 128;
pub(super) const MAX_TOP_LOGPROBS: usize = 20;
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 1024;

pub(crate) struct Ask {
    pub(crate) model: Option<String>,
    api: Api,
    input: Input,
    streams: bool,
    receipt: bool,
    sampling: Overrides,
    stop: Vec<String>,
    max_tokens: Option<usize>,
    pub(super) n: usize,
    pub(super) logprobs: Option<usize>,
    pub(super) cutoff: Option<Cutoff>,
}

pub(super) enum Input {
    Chat(Conversation),
    /// `echoes` puts each prompt before its reply.
    Prompts {
        prompts: Vec<Prompt>,
        schema: Option<Value>,
        echoes: bool,
    },
}

/// What every API has, under the same names.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SharedFields {
    model: Option<String>,
    stream: bool,
    receipt: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "invalid type: expected a string or a list of strings")]
pub(super) enum Stops {
    One(String),
    Many(Vec<String>),
}

impl Ask {
    pub(super) fn new(body: &Object, api: Api, input: Input) -> ApiResult<Self> {
        let SharedFields { model, stream, receipt } = json::read(body)?;
        Ok(Self {
            model,
            api,
            input,
            streams: stream,
            receipt,
            sampling: Overrides::read(body)?,
            stop: Vec::new(),
            max_tokens: None,
            n: 1,
            logprobs: None,
            cutoff: None,
        })
    }

    /// From the field `name`, if it was given. llama.cpp's clients send -1 for no limit.
    pub(super) fn set_max_tokens(&mut self, name: &str, limit: Option<i64>) -> ApiResult<()> {
        check_range(name, limit, -1..=i64::MAX)?;
        if let Some(limit) = limit {
            self.max_tokens = Some(limit.try_into().unwrap_or(usize::MAX));
        }
        Ok(())
    }

    /// From the field `name`.
    pub(super) fn set_stops(&mut self, name: &str, stops: Option<Stops>) -> ApiResult<()> {
        self.stop = match stops {
            None => Vec::new(),
            Some(Stops::One(stop)) => vec![stop],
            Some(Stops::Many(stops)) => stops,
        };
        let fits = |stop: &String| (1..=MAX_STOP_BYTES).contains(&stop.len());
        if self.stop.len() > MAX_STOPS || !self.stop.iter().all(fits) {
            let problem = format!("takes up to {MAX_STOPS} strings of 1 to {MAX_STOP_BYTES} bytes");
            return Err(ApiError::invalid(name, problem));
        }
        Ok(())
    }

    pub(crate) fn replies(&self) -> usize {
        match &self.input {
            Input::Chat(_) => self.n,
            Input::Prompts { prompts, .. } => self.n * prompts.len(),
        }
    }

    /// The tokens of its first prompt. Tokenizes, so it may block.
    pub(crate) fn count_tokens(self, model: &Model) -> ApiResult<usize> {
        let prompt = match self.input {
            Input::Chat(chat) => conversation::prompt(chat, model)?,
            Input::Prompts { mut prompts, .. } => prompts.remove(0),
        };
        match model.encode(&prompt) {
            // A client counts to learn whether a prompt is too long. A lower bound is no count.
            Err(trefoil::Error::PromptTooLong { tokens, at_least: false, .. }) => Ok(tokens),
            ids => Ok(ids.map_err(|it| ApiError::from_engine(&it, self.api.prompt_field()))?.len()),
        }
    }

    /// May tokenize, and so block.
    pub(crate) fn plan(
        self,
        lease: &Lease,
        config: &Arc<Config>,
        arrived: Instant,
    ) -> ApiResult<Plan> {
        let model = &*lease.model;
        model.check_task(Task::Generate).map_err(|error| ApiError::from_engine(&error, "model"))?;
        let vocabulary = lease.entry.vocabulary();
        let mut request = Request::text("");
        request.sampling = self.sampling.apply(model.recommended_sampling(), vocabulary)?;
        request.sampling.seed = request.sampling.seed.or(config.seed);
        request.max_tokens = self.max_tokens;
        request.stop = self.stop;
        request.logprobs = self.logprobs;
        request.receipt = self.receipt || config.receipts.is_some();
        request.deadline = arrived.checked_add(config.request_timeout);

        let mut plan = Plan {
            requests: Vec::new(),
            n: self.n,
            echoes: Vec::new(),
            cutoff: self.cutoff,
            streams: self.streams,
            has_logprobs: self.logprobs.is_some(),
            shows_receipts: self.receipt,
            archive: Archive::of(config, &lease.entry),
            id: self.api.new_id(),
            api: self.api,
        };
        match self.input {
            Input::Chat(chat) => {
                if model.chat_template().is_none() {
                    let schema = chat.reply.as_ref().and_then(|reply| reply.schema.clone());
                    request.constraint = schema.map(Constraint::JsonSchema);
                    request.max_tokens.get_or_insert(CONTINUATION_TOKENS);
                }
                request.prompt = conversation::prompt(chat, model)?;
                plan.requests.push(request);
            }
            // Tokenized here, so that one bad prompt among several starts no reply.
            Input::Prompts { prompts, schema, echoes } => {
                request.constraint = schema.map(Constraint::JsonSchema);
                request.prompt_logprobs = self.logprobs.filter(|_| echoes);
                for prompt in prompts {
                    let ids = model.encode(&prompt);
                    let ids =
                        ids.map_err(|it| ApiError::from_engine(&it, plan.api.prompt_field()))?;
                    if echoes {
                        plan.echoes.push(Echo::new(&prompt, &ids, model));
                    }
                    // From ids alone, the engine would not know to stop at a gap's markers.
                    request.prompt =
                        if matches!(prompt, Prompt::Infill(_)) { prompt } else { Prompt::Ids(ids) };
                    plan.requests.push(request.clone());
                }
            }
        }
        Ok(plan)
    }
}
