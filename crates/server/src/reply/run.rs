//! Follows a request's replies through the engine, in a task of their own. So a client that reads
//! slowly holds neither a place in the queue nor a model.

use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::select_all;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use trefoil::{Event, Finish, FinishReason, Usage};

use super::logprobs::ScoredToken;
use super::parser::{Parser, Part};
use super::plan::Plan;
use crate::error::{ApiError, ApiResult, blocking};
use crate::pool::Lease;

/// What one choice has produced since its last update.
#[derive(Default)]
pub(super) struct Update {
    pub(super) index: usize,
    pub(super) parts: Vec<Part>,
    pub(super) tokens: Vec<ScoredToken>,
    pub(super) ending: Option<Ending>,
}

pub(super) struct Ending {
    pub(super) reason: FinishReason,
    pub(super) usage: Usage,
    /// What we say beyond OpenAI's fields.
    pub(super) details: Value,
    pub(super) receipt: Option<Value>,
}

/// An error comes last. Dropping this cancels the replies.
pub(super) type Updates = UnboundedReceiver<ApiResult<Update>>;

struct Choice {
    parser: Parser,
    /// Log-probabilities, held back until the text of their tokens is sent.
    tokens: Vec<ScoredToken>,
    last_text: Option<Instant>,
}

struct Run {
    lease: Lease,
    arrived: Instant,
    unfinished: usize,
    sender: UnboundedSender<ApiResult<Update>>,
}

pub(super) fn start(plan: Plan, lease: Lease, arrived: Instant) -> Updates {
    let (sender, updates) = unbounded_channel();
    let mut run = Run { lease, arrived, unfinished: plan.requests.len(), sender };
    tokio::spawn(async move {
        let sender = run.sender.clone();
        let (reason, error) = tokio::select! {
            outcome = run.follow(plan) => ("error", outcome.err()),
            () = sender.closed() => ("cancelled", None),
        };
        if run.unfinished > 0 {
            run.lease.entry.metrics.count_endings(reason, run.unfinished);
        }
        drop(run);
        if let Some(error) = error {
            let _ = sender.send(Err(error));
        }
    });
    updates
}

impl Run {
    async fn follow(&mut self, plan: Plan) -> ApiResult<()> {
        let choice = |_| Choice { parser: plan.parser.clone(), tokens: vec![], last_text: None };
        let mut choices: Vec<_> = (0..plan.requests.len()).map(choice).collect();
        let mut events =
            select_all(plan.requests.into_iter().enumerate().map(|(index, request)| {
                self.lease.model.stream(request).map(move |event| (index, event))
            }));
        while let Some((index, event)) = events.next().await {
            let choice = &mut choices[index];
            let (parts, ending) = match event
                .map_err(|error| ApiError::from_engine(&error, plan.grammar_param))?
            {
                Event::Logprobs(logprobs) => {
                    choice.tokens.push(ScoredToken::new(&logprobs, &self.lease.model));
                    continue;
                }
                Event::Text(piece) => {
                    self.time(choice.last_text.replace(Instant::now()));
                    (choice.parser.push(&piece), None)
                }
                Event::Finish(finish) => (choice.parser.finish(), Some(self.end(finish).await?)),
                _ => continue,
            };
            if !parts.is_empty() || ending.is_some() {
                let tokens = std::mem::take(&mut choice.tokens);
                let _ = self.sender.send(Ok(Update { index, parts, tokens, ending }));
            }
        }
        match self.unfinished {
            0 => Ok(()),
            _ => Err(ApiError::internal(trefoil::Error::Internal)),
        }
    }

    fn time(&self, last_text: Option<Instant>) {
        let metrics = &self.lease.entry.metrics;
        match last_text {
            Some(last) => metrics.time_next_token(last.elapsed()),
            None => metrics.time_first_token(self.arrived.elapsed()),
        }
    }

    async fn end(&mut self, finish: Box<Finish>) -> ApiResult<Ending> {
        self.unfinished -= 1;
        self.lease.give_back_place();
        self.lease.entry.metrics.count_endings(finish.reason.name(), 1);
        if finish.reason == FinishReason::Deadline && finish.token_ids.is_empty() {
            return Err(ApiError::timed_out());
        }
        // This can block: a receipt waits for the model's hash, and dropping `finish` may drop the
        // last reference to the model.
        blocking(move || {
            let Finish { reason, usage, timing, .. } = *finish;
            let details = json!({
                "ended_by": reason.name(),
                "seed": finish.seed,
                "token_ids": finish.token_ids,
                "kernels": finish.kernels,
                "first_token_ms": timing.first_token.as_secs_f64() * 1e3,
                "prefill_tokens_per_second": timing.prefill_tokens_per_second,
                "tokens_per_second": timing.tokens_per_second,
            });
            Ok(Ending { reason, usage, details, receipt: finish.receipt().map(|it| json!(it)) })
        })
        .await
    }
}
