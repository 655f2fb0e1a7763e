//! A checked request for replies, and how it becomes the engine's requests.

use std::time::Instant;

use trefoil::{Conversation, Prompt, Request, Task};
use trefoil_text::Thinking;

use super::form::Form;
use super::messages;
use super::sampling::Overrides;
use crate::Config;
use crate::error::{ApiError, ApiResult};
use crate::pool::Lease;
use crate::reply::{Parser, Plan, Style};

/// OpenAI's default for `/v1/completions`.
const COMPLETION_TOKENS: usize = 16;
/// The default in a chat with a model that has no template, and so never ends its turn.
const CONTINUATION_TOKENS: usize = 128;

pub(crate) struct Ask {
    pub(crate) model: Option<String>,
    pub(super) input: Input,
    pub(super) n: usize,
    pub(super) max_tokens: Option<usize>,
    pub(super) stop: Vec<String>,
    pub(super) sampling: Overrides,
    pub(super) form: Form,
    pub(super) logprobs: Option<usize>,
    pub(super) receipt: bool,
    pub(super) style: Style,
}

pub(super) enum Input {
    Chat(Conversation),
    Prompts(Vec<Prompt>),
}

impl Ask {
    pub(crate) fn replies(&self) -> usize {
        match &self.input {
            Input::Chat(_) => self.n,
            Input::Prompts(prompts) => self.n * prompts.len(),
        }
    }

    /// Tokenizes, so it may block.
    pub(crate) fn plan(self, lease: &Lease, config: &Config, arrived: Instant) -> ApiResult<Plan> {
        let model = &*lease.model;
        model.check_task(Task::Generate).map_err(|error| ApiError::from_engine(&error, "model"))?;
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
                thinking = Thinking::after(model.chat_template(), &ids, |id| model.token_bytes(id));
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
        let tool_names = self.form.tools.callable.iter().map(|tool| tool.name.clone()).collect();
        Ok(Plan {
            requests,
            n: self.n,
            parser: Parser::new(thinking, tool_names),
            style: self.style,
            grammar_param: self.form.param(),
        })
    }
}
