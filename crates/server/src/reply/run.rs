//! Follows a request's replies through the engine, in a task of their own. So a client that reads
//! slowly holds neither a place in the queue nor a model.

use std::sync::Arc;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::select_all;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use trefoil::{Error, Event, Finish, FinishReason, Part, Prompt, Request, Timing, Usage};

use super::logprobs::ScoredToken;
use super::plan::{Api, Plan};
use crate::error::{ApiError, ApiResult, blocking};
use crate::log::LogLine;
use crate::pool::Lease;

/// What one choice has produced since its last update. Every API's response is written from these.
#[derive(Default)]
pub(super) struct Update {
    pub(super) index: usize,
    /// So far, the prompt's tokens and those of them that were cached.
    pub(super) usage: Usage,
    /// The prompt, if it is echoed. It comes before the parts.
    pub(super) echo: Option<String>,
    pub(super) echoed_tokens: Vec<ScoredToken>,
    pub(super) parts: Vec<Part>,
    pub(super) tokens: Vec<ScoredToken>,
    pub(super) ending: Option<Ending>,
}

impl Update {
    /// Takes in a later update of the same choice.
    pub(super) fn add(&mut self, later: Self) {
        self.index = later.index;
        self.usage = later.usage;
        self.echo = self.echo.take().or(later.echo);
        self.echoed_tokens.extend(later.echoed_tokens);
        self.parts.extend(later.parts);
        self.tokens.extend(later.tokens);
        self.ending = later.ending;
    }
}

pub(super) struct Ending {
    pub(super) reason: FinishReason,
    pub(super) stop_string: Option<String>,
    pub(super) timing: Timing,
    /// What we say beyond an API's own fields.
    details: Value,
    receipt: Option<Value>,
}

impl Ending {
    /// Adds our own fields to an object.
    pub(super) fn add_to(self, object: &mut Value) {
        object["trefoil"] = self.details;
        if let Some(receipt) = self.receipt {
            object["receipt"] = receipt;
        }
    }
}

/// An error comes last. Dropping this cancels the replies.
pub(super) type Updates = UnboundedReceiver<ApiResult<Update>>;

#[derive(Default)]
struct Choice {
    /// Held back until there is a part, or the end, to send with it.
    update: Update,
    last_text: Option<Instant>,
}

struct Run {
    lease: Lease,
    log: Arc<LogLine>,
    plan: Plan,
    unfinished: usize,
    sender: UnboundedSender<ApiResult<Update>>,
}

pub(super) fn start(plan: Plan, lease: Lease, log: Arc<LogLine>) -> Updates {
    let (sender, updates) = unbounded_channel();
    let mut run = Run { lease, log, unfinished: plan.choices(), plan, sender };
    tokio::spawn(async move {
        let sender = run.sender.clone();
        // A reply that its client has seen some of needs its receipt, and so is followed to its end.
        let canceller = run.plan.archive.as_ref().map(|_| run.plan.requests[0].canceller.clone());
        let departure = async {
            sender.closed().await;
            if let Some(canceller) = canceller {
                canceller.cancel();
                std::future::pending().await
            }
        };
        let (reason, error) = tokio::select! {
            outcome = run.follow() => ("error", outcome.err()),
            () = departure => ("cancelled", None),
        };
        if run.unfinished > 0 {
            run.lease.entry.metrics.count_endings(reason, run.unfinished);
            run.log.note_ending(reason);
        }
        drop(run);
        if let Some(error) = error {
            let _ = sender.send(Err(error));
        }
    });
    updates
}

impl Run {
    async fn follow(&mut self) -> ApiResult<()> {
        let requests = std::mem::take(&mut self.plan.requests);
        let is_chat = matches!(requests[0].prompt, Prompt::Chat(_));
        let may_blame_schema = may_blame_schema(&requests[0]);
        let canceller = requests[0].canceller.clone();
        let model = Arc::clone(&self.lease.model);
        let mut choices: Vec<_> =
            (0..self.unfinished).map(|index| self.new_choice(index)).collect();
        let streams = requests.into_iter().flat_map(|it| model.stream_choices(it, self.plan.n));
        let mut events =
            select_all(streams.enumerate().map(|(index, it)| it.map(move |event| (index, event))));

        while let Some((index, event)) = events.next().await {
            let Choice { update, last_text } = &mut choices[index];
            match event.map_err(|error| self.refusal(&error, may_blame_schema))? {
                Event::Prefill { done, total } if update.usage.prompt_tokens == 0 => {
                    update.usage.prompt_tokens = total;
                    update.usage.cached_tokens = done;
                }
                Event::PromptLogprobs(it) => {
                    update.echoed_tokens.push(ScoredToken::new(&it, &model))
                }
                Event::Logprobs(it) => update.tokens.push(ScoredToken::new(&it, &model)),
                Event::Part(part) => update.parts.push(part),
                Event::Text(mut piece) => {
                    self.time_text(last_text.replace(Instant::now()));
                    if let Some(cutoff) = &mut self.plan.cutoff {
                        piece = cutoff.push(&piece);
                        if cutoff.is_reached {
                            canceller.cancel();
                        }
                    }
                    // A chat's text comes again, as parts.
                    if !is_chat && !piece.is_empty() {
                        update.parts.push(Part::Answer(piece));
                    }
                }
                Event::Finish(finish) => {
                    let held = self.plan.cutoff.as_mut().map(|cutoff| cutoff.finish());
                    update.parts.extend(held.filter(|it| !it.is_empty()).map(Part::Answer));
                    update.usage = finish.usage;
                    self.log.note_usage(finish.usage, index % self.plan.n == 0);
                    update.ending = Some(self.end(index, finish).await?);
                }
                _ => {}
            }
            if !update.parts.is_empty() || update.ending.is_some() {
                // The Responses API has log-probabilities for the answer's tokens alone.
                let has_answer = update.parts.iter().any(|part| matches!(part, Part::Answer(_)));
                if matches!(self.plan.api, Api::Responses { .. }) && !has_answer {
                    update.tokens.clear();
                }
                let next = Update { index, usage: update.usage, ..Update::default() };
                let _ = self.sender.send(Ok(std::mem::replace(update, next)));
            }
        }
        if self.unfinished == 0 { Ok(()) } else { Err(ApiError::internal(Error::Internal)) }
    }

    fn new_choice(&self, index: usize) -> Choice {
        let mut update = Update { index, ..Update::default() };
        if let Some(echo) = self.plan.echoes.get(index / self.plan.n) {
            update.echo = Some(echo.text.clone());
            update.echoed_tokens.push(ScoredToken::unscored(echo.first_token, &self.lease.model));
        }
        Choice { update, last_text: None }
    }

    /// The engine's error, with the request's field that caused it.
    fn refusal(&self, error: &Error, may_blame_schema: bool) -> ApiError {
        let field = match error {
            Error::Constraint(why) if may_blame_schema && !why.starts_with("the tool ") => {
                self.plan.api.schema_field()
            }
            Error::Constraint(_) => "tools",
            _ => self.plan.api.prompt_field(),
        };
        ApiError::from_engine(error, field)
    }

    fn time_text(&self, last_text: Option<Instant>) {
        let metrics = &self.lease.entry.metrics;
        match last_text {
            Some(last) => metrics.time_next_token(last.elapsed()),
            None => metrics.time_first_token(self.log.arrived.elapsed()),
        }
    }

    async fn end(&mut self, index: usize, finish: Box<Finish>) -> ApiResult<Ending> {
        let is_cut_off = self.plan.cutoff.as_ref().is_some_and(|cutoff| cutoff.is_reached);
        let reason = if is_cut_off { FinishReason::Length } else { finish.reason };
        self.unfinished -= 1;
        self.lease.give_back_place();
        self.lease.entry.metrics.count_endings(reason.name(), 1);
        self.log.note_ending(reason.name());
        if reason == FinishReason::Deadline && finish.token_ids.is_empty() {
            return Err(ApiError::timed_out());
        }
        let archive = self.plan.archive.clone();
        let name = format!("{}-{index}", self.plan.id);
        let shows_receipt = self.plan.shows_receipts;
        // This can block: a receipt waits for the model's hash, and dropping `finish` may drop the
        // last reference to the model.
        blocking(move || {
            let timing = finish.timing;
            let details = json!({
                "ended_by": reason.name(),
                "seed": finish.seed,
                "token_ids": finish.token_ids,
                "kernels": finish.kernels,
                "first_token_ms": timing.first_token.as_secs_f64() * 1e3,
                "prefill_tokens_per_second": timing.prefill_tokens_per_second,
                "tokens_per_second": timing.tokens_per_second,
            });
            let receipt = finish.receipt();
            if let Some((archive, receipt)) = archive.zip(receipt.as_ref()) {
                archive.keep(&name, receipt);
            }
            let receipt = receipt.filter(|_| shows_receipt).map(|it| json!(it));
            Ok(Ending { reason, stop_string: finish.stop_string, timing, details, receipt })
        })
        .await
    }
}

/// Whether the answer's schema is part of the request's grammar. If not, only its tools are.
fn may_blame_schema(request: &Request) -> bool {
    let Prompt::Chat(chat) = &request.prompt else { return true };
    chat.reply.as_ref().is_some_and(|reply| reply.schema.is_some() && !reply.must_call)
}
