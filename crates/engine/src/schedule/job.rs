//! One reply's progress: what it feeds the next pass, and what it makes of the result.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use trefoil_text::{StopStrings, StreamDecoder};

use super::draft::Drafter;
use super::record::Run;
use crate::exec::counts::OpCounts;
use crate::forward::batch::BatchEntry;
use crate::forward::machine::Machine;
use crate::loaded::LoadedModel;
use crate::sample::Sampler;
use crate::sample::select::Candidate;
use crate::state::SequenceState;
use crate::types::fingerprint::hex;
use crate::types::receipt::{Pending, RejectedDrafts};
use crate::types::sync::lock;
use crate::{Error, Logprobs, Result};
use crate::{Event, Finish, FinishReason, Request, Timing, Usage};

pub(crate) struct Job {
    request: Request,
    events: flume::Sender<Result<Event>>,
    /// A [`crate::Sequence`]'s cache.
    pub(super) lent_cache: Option<Arc<Mutex<SequenceState>>>,
    /// The prompt, then the reply so far.
    pub(super) ids: Vec<u32>,
    pub(super) usage: Usage,
    /// The length of `ids` at which the reply must end.
    pub(super) max_len: usize,
    /// How the reply ended, once it has.
    pub(super) ending: Option<Result<FinishReason>>,

    seed: u64,
    sampler: Sampler,
    candidates: Vec<Candidate>,
    drafter: Drafter,
    decoder: StreamDecoder,
    stops: StopStrings,
    text: String,
    stop_token: Option<u32>,

    work: OpCounts,
    waste: RejectedDrafts,
    state_digest: Sha256,
    requested: Instant,
    admitted: Instant,
    first_token: Option<Instant>,
}

impl Job {
    pub(crate) fn new(
        loaded: &LoadedModel,
        request: Request,
        events: flume::Sender<Result<Event>>,
        lent_cache: Option<Arc<Mutex<SequenceState>>>,
    ) -> Result<Self> {
        let requested = Instant::now();
        request.sampling.check()?;
        loaded.check_ids(request.sampling.logit_bias.keys().copied())?;
        if request.stop.iter().any(String::is_empty) {
            return Err(Error::invalid("stop", "must not hold an empty string"));
        }
        let ids = loaded.encode(&request.prompt)?;
        // 53 bits survive any JSON reader.
        let seed =
            request.sampling.seed.unwrap_or_else(|| RandomState::new().hash_one(requested) >> 11);
        let max_len = ids
            .len()
            .saturating_add(request.max_tokens.unwrap_or(usize::MAX))
            .min(loaded.budget.context);
        Ok(Self {
            events,
            lent_cache,
            usage: Usage { prompt_tokens: ids.len(), ..Usage::default() },
            max_len,
            ending: (max_len == ids.len()).then_some(Ok(FinishReason::Length)),
            ids,
            seed,
            sampler: Sampler::new(
                &request.sampling,
                seed,
                loaded.constrainer(request.constraint.as_ref())?,
            ),
            candidates: Vec::new(),
            drafter: Drafter::new(),
            decoder: StreamDecoder::new(),
            stops: StopStrings::new(&request.stop),
            text: String::new(),
            stop_token: None,
            work: OpCounts::default(),
            waste: RejectedDrafts::default(),
            state_digest: Sha256::new(),
            requested,
            admitted: requested,
            first_token: None,
            request,
        })
    }

    fn send(&self, event: Event) {
        // A reader that has left is noticed by `interruption`.
        let _ = self.events.send(Ok(event));
    }

    /// Why the job should end now, if it should.
    pub(super) fn interruption(&self) -> Option<FinishReason> {
        let Request { canceller, deadline, .. } = &self.request;
        if canceller.is_cancelled() || self.events.is_disconnected() {
            return Some(FinishReason::Cancelled);
        }
        let deadline = deadline.iter().copied().chain(canceller.deadline()).min()?;
        (Instant::now() >= deadline).then_some(FinishReason::Deadline)
    }

    pub(super) fn is_decoding(&self) -> bool {
        self.first_token.is_some()
    }

    pub(super) fn may_screen(&self, loaded: &LoadedModel) -> bool {
        self.request.logprobs.is_none() && loaded.may_screen(self.sampler.count())
    }

    /// Starts from a cache that holds a prefix of the prompt.
    pub(super) fn admit(&mut self, cache: SequenceState) -> BatchEntry {
        (self.admitted, self.usage.cached_tokens) = (Instant::now(), cache.len());
        self.send(Event::Prefill { done: cache.len(), total: self.ids.len() });
        BatchEntry::new(cache)
    }

    /// Feeds the next pass at most `limit` tokens of the prompt.
    pub(super) fn plan_prefill(&self, entry: &mut BatchEntry, limit: usize) {
        let rest = &self.ids[entry.state.len()..];
        entry.plan(&rest[..rest.len().min(limit)], usize::from(rest.len() <= limit));
    }

    /// Feeds the next pass the newest token and, if `may_draft`, guesses at those after it.
    pub(super) fn plan_decode(&self, entry: &mut BatchEntry, may_draft: bool) {
        let room =
            if may_draft && self.request.speculate { self.max_len - self.ids.len() - 1 } else { 0 };
        entry.plan(&self.ids[entry.state.len()..], 1);
        entry.tokens.extend_from_slice(self.drafter.propose(&self.ids, room));
        entry.logit_rows = entry.tokens.len();
    }

    /// Takes the result of a pass, in which this job's wanted rows start at `first_row`.
    pub(super) fn advance(
        &mut self,
        loaded: &LoadedModel,
        machine: &mut Machine,
        entry: &mut BatchEntry,
        first_row: usize,
    ) {
        if !self.is_decoding() {
            self.send(Event::Prefill { done: entry.state.len(), total: self.ids.len() });
        }
        let mut used = 0;
        while used < entry.logit_rows && self.ending.is_none() {
            self.ending =
                self.sample(loaded, machine, &mut entry.counts, first_row + used).transpose();
            used += 1;
            // The next row is of use only if it was fed the token that has just been chosen.
            if entry.tokens[entry.tokens.len() - entry.logit_rows..].get(used) != self.ids.last() {
                break;
            }
        }
        let (in_vain, len) = (entry.logit_rows - used, entry.state.len());
        self.waste.rows += in_vain as u64;
        self.waste.attended_positions += (len - in_vain + 1..=len).sum::<usize>() as u64;
        self.usage.guessed_tokens += used.saturating_sub(1);
        if used > 0 {
            self.drafter.settle(used - 1, in_vain);
        }
        entry.state.truncate(len - in_vain);
        self.work.add(&entry.counts);
    }

    /// Chooses the token that follows `row`, and says whether that ends the reply.
    fn sample(
        &mut self,
        loaded: &LoadedModel,
        machine: &mut Machine,
        work: &mut OpCounts,
        row: usize,
    ) -> Result<Option<FinishReason>> {
        let (model, adjustments) = (&loaded.checkpoint, self.sampler.adjustments(&self.ids)?);
        machine.best(model, row, adjustments, work, &mut self.candidates)?;
        let id = self.sampler.draw(&self.candidates, self.ids.len());
        if self.request.receipt {
            self.state_digest
                .update(bytemuck::cast_slice(machine.buffers.state(row, &model.config)));
        }
        if self.first_token.is_none() {
            self.first_token = Some(Instant::now());
            if self.request.receipt {
                loaded.sha256.start();
            }
        }
        if model.text.stop_tokens.contains(&id) {
            self.stop_token = Some(id);
            return Ok(Some(FinishReason::Stop));
        }

        self.sampler.accept(id)?;
        self.ids.push(id);
        self.usage.generated_tokens += 1;
        if let Some(count) = self.request.logprobs {
            self.send(Event::Logprobs(Logprobs::new(machine.head.logits(row), id, count)));
        }
        let piece = self.stops.push(self.decoder.push(&model.text.tokenizer, id)).to_owned();
        self.release(piece);
        Ok(match self.stops.stopped() {
            true => Some(FinishReason::Stop),
            false => (self.ids.len() == self.max_len).then_some(FinishReason::Length),
        })
    }

    fn release(&mut self, piece: String) {
        if !piece.is_empty() {
            self.text.push_str(&piece);
            self.send(Event::Text(piece));
        }
    }

    /// Sends the last event.
    pub(super) fn close(mut self, loaded: &LoadedModel, cache: Option<&SequenceState>) {
        if let (Some(lent), Some(cache)) = (&self.lent_cache, cache) {
            lock(lent).clone_from(cache);
        }
        let last = self.ending.take().unwrap_or(Err(Error::Internal)).map(|reason| {
            // A character that the end cut in half is dropped, and text that was held back is not.
            let held = self.stops.finish().to_owned();
            self.release(held);
            Event::Finish(Box::new(self.summary(loaded, reason)))
        });
        tracing::debug!(usage = ?self.usage, error = last.as_ref().err().map(ToString::to_string), "request ended");
        let _ = self.events.send(last);
    }

    fn summary(&mut self, loaded: &LoadedModel, reason: FinishReason) -> Finish {
        let (now, usage) = (Instant::now(), self.usage);
        let first_token = self.first_token.unwrap_or(now);
        let rate = |tokens: usize, time: Duration| {
            if time.is_zero() { 0.0 } else { tokens as f64 / time.as_secs_f64() }
        };
        let sampled = usage.generated_tokens + usize::from(self.stop_token.is_some());
        let prefilled = if self.is_decoding() {
            usage.prompt_tokens - usage.cached_tokens
        } else {
            self.work.rows as usize
        };
        let mut finish = Finish {
            reason,
            text: std::mem::take(&mut self.text),
            prompt_ids: self.ids[..usage.prompt_tokens].to_vec(),
            token_ids: self.ids[usage.prompt_tokens..].to_vec(),
            seed: self.seed,
            kernels: self.work.kernels.iter().map(|tally| tally.id.to_string()).collect(),
            usage,
            timing: Timing {
                total: now - self.requested,
                first_token: first_token - self.requested,
                prefill_tokens_per_second: rate(prefilled, first_token - self.admitted),
                tokens_per_second: rate(sampled.saturating_sub(1), now - first_token),
            },
            receipt: None,
        };
        if self.request.receipt && sampled > 0 {
            let run = Run {
                request: &self.request,
                finish: &finish,
                tokens_requested: self.max_len - usage.prompt_tokens,
                stop_token: self.stop_token,
                work: &self.work,
                waste: self.waste,
                state_digest: hex(self.state_digest.clone()),
            };
            finish.receipt = Some(Pending::new(loaded, run));
        }
        finish
    }
}
