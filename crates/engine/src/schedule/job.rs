//! One reply's progress: what it feeds the next pass, and what it makes of the result.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use trefoil_text::Part;

use super::draft::Drafter;
use super::prepared::Prepared;
use super::record::Record;
use super::text_stream::TextStream;
use crate::exec::counts::OpCounts;
use crate::exec::{Pool, Results};
use crate::forward::batch::{BatchEntry, MAX_LOGIT_ROWS};
use crate::forward::head;
use crate::loaded::LoadedModel;
use crate::sample::Sampler;
use crate::sample::constraint::Constrainer;
use crate::sample::select::Candidate;
use crate::state::SequenceState;
use crate::types::sync::lock;
use crate::types::{Error, Event, FinishReason, Logprobs, Request, Result};

/// A request, from when its prompt is tokenized to its last event.
pub(crate) struct Job {
    request: Request,
    events: flume::Sender<Result<Event>>,
    /// Where a `Sequence` lends its state, and gets the grown one back.
    pub(super) lent_state: Option<Arc<Mutex<SequenceState>>>,
    /// The prompt, then the reply so far.
    pub(super) ids: Vec<u32>,
    /// The length of `ids` at which the reply must end.
    pub(super) max_len: usize,
    /// The length that memory has been set aside for.
    pub(super) granted_len: usize,
    /// How the reply ended, once it has.
    pub(super) ending: Option<Result<FinishReason>>,
    sampler: Sampler,
    /// Kept between draws only for its memory.
    candidates: Vec<Candidate>,
    drafter: Drafter,
    text: TextStream,
    pub(super) record: Record,
}

impl Job {
    pub(crate) fn new(
        loaded: &LoadedModel,
        prepared: Prepared,
        events: flume::Sender<Result<Event>>,
        lent_state: Option<Arc<Mutex<SequenceState>>>,
    ) -> Self {
        let Prepared { request, requested, ids, parser, constrainer, interrupted } = prepared;
        // 53 bits survive any JSON reader.
        let random_seed = || RandomState::new().hash_one(requested) >> 11;
        let seed = request.sampling.seed.unwrap_or_else(random_seed);
        let most_tokens = request.max_tokens.unwrap_or(usize::MAX);
        let max_len = ids.len().saturating_add(most_tokens).min(loaded.budget.context);
        let has_no_work = max_len == ids.len() && request.prompt_logprobs.is_none();
        Self {
            events,
            lent_state,
            max_len,
            granted_len: 0,
            ending: interrupted.or(has_no_work.then_some(FinishReason::Length)).map(Ok),
            sampler: Sampler::new(&request.sampling, seed, constrainer)
                .suppressing(&loaded.checkpoint.text.suppressed_tokens),
            candidates: Vec::new(),
            drafter: Drafter::new(),
            text: TextStream::new(&request.stop, parser),
            record: Record::new(requested, seed, ids.len(), max_len - ids.len()),
            ids,
            request,
        }
    }

    fn send(&self, event: Event) {
        // A reader that has left is noticed by `interruption`.
        let _ = self.events.send(Ok(event));
    }

    /// Sends a piece of text, and the parts that have come with it.
    fn send_text(&mut self, piece: String) {
        if !piece.is_empty() {
            self.send(Event::Text(piece));
        }
        for part in self.text.take_parts() {
            if matches!(part, Part::Thought(_)) {
                self.record.usage.thought_tokens = self.record.usage.generated_tokens;
            }
            self.send(Event::Part(part));
        }
    }

    /// Why the job should end now, if it should.
    pub(super) fn interruption(&self) -> Option<FinishReason> {
        match self.events.is_disconnected() {
            true => Some(FinishReason::Cancelled),
            false => self.request.canceller.interruption(self.request.deadline),
        }
    }

    /// Whether its prompt has been read.
    pub(super) fn is_decoding(&self) -> bool {
        self.record.first_token.is_some()
    }

    /// The part of the prompt that a cache may supply: all before the first token that needs logits.
    pub(super) fn reusable_prompt(&self) -> &[u32] {
        match self.request.prompt_logprobs {
            Some(_) => &[],
            None => &self.ids[..self.record.usage.prompt_tokens - 1],
        }
    }

    /// Starts from a state that holds a prefix of the prompt.
    pub(super) fn admit(&mut self, loaded: &LoadedModel, state: SequenceState) -> BatchEntry {
        self.record.admitted = Instant::now();
        self.granted_len = self.wanted_len();
        self.record.usage.cached_tokens = state.len();
        self.send(Event::Prefill { done: state.len(), total: self.ids.len() });
        let needs_all_logits = self.request.logprobs.or(self.request.prompt_logprobs).is_some();
        let may_screen = !needs_all_logits && loaded.may_screen(self.sampler.count());
        BatchEntry { may_screen, ..BatchEntry::new(state) }
    }

    /// Feeds the next pass at most `limit` tokens of the prompt.
    pub(super) fn plan_prefill(&self, entry: &mut BatchEntry, limit: usize) {
        let limit = limit.min(entry.state.longest_pass());
        let rest = &self.ids[entry.state.len()..];
        let len = rest.len().min(limit);
        match self.request.prompt_logprobs {
            Some(_) => entry.plan(&rest[..len.min(MAX_LOGIT_ROWS)], len.min(MAX_LOGIT_ROWS)),
            None => entry.plan(&rest[..len], usize::from(len == rest.len())),
        }
    }

    /// Feeds the next pass the newest token and, if `may_draft`, guesses at those after it.
    pub(super) fn plan_decode(
        &mut self,
        loaded: &LoadedModel,
        entry: &mut BatchEntry,
        may_draft: bool,
    ) {
        let drafts = may_draft && self.request.speculate;
        let room = if drafts { self.max_len - self.ids.len() - 1 } else { 0 };
        entry.plan(&self.ids[entry.state.len()..], 1);
        let forced = |constrainer: &mut Constrainer| {
            let reply = &self.ids[self.record.usage.prompt_tokens..];
            constrainer.forced_tokens(&loaded.checkpoint.text.tokenizer, reply)
        };
        let forced = self
            .sampler
            .constrainer()
            .filter(|_| room > 0 && self.drafter.trusts_grammar())
            .map_or_else(Vec::new, forced);
        entry.tokens.extend_from_slice(self.drafter.propose(&self.ids, &forced, room));
        entry.logit_rows = entry.tokens.len();
    }

    /// Takes the result of a pass, in which this job's logit rows start at `first_row`.
    pub(super) fn advance(
        &mut self,
        loaded: &LoadedModel,
        results: Results,
        pool: &mut Pool,
        entry: &mut BatchEntry,
        mut first_row: usize,
    ) {
        let end = entry.state.len() + entry.tokens.len();
        if !self.is_decoding() {
            self.send(Event::Prefill { done: end, total: self.ids.len() });
            first_row += self.score_prompt(loaded, results, entry, first_row);
        }
        let scored_tokens = &entry.tokens[entry.tokens.len() - entry.logit_rows..];
        let mut used = 0;
        while used < entry.logit_rows && self.ending.is_none() {
            self.ending =
                self.sample(loaded, results, pool, &mut entry.counts, first_row + used).transpose();
            used += 1;
            // The next row is of use only if it was fed the token that has just been chosen.
            if scored_tokens.get(used) != self.ids.last() {
                break;
            }
        }
        let rejected = entry.logit_rows - used;
        entry.commit(entry.tokens.len() - rejected);

        if let Some(guessed) = used.checked_sub(1) {
            self.drafter.settle(guessed, rejected);
            self.record.usage.guessed_tokens += guessed;
        }
        self.record.rejected.add(end - rejected..end);
        self.record.counts.add(&entry.counts);
    }

    /// Sends the log-probabilities of the prompt's tokens that this pass predicts, if they are
    /// wanted. Takes their rows from the entry, and returns how many there were.
    fn score_prompt(
        &mut self,
        loaded: &LoadedModel,
        results: Results,
        entry: &mut BatchEntry,
        first_row: usize,
    ) -> usize {
        let Some(count) = self.request.prompt_logprobs else { return 0 };
        let predicted = &self.ids[entry.state.len() + 1..];
        let rows = predicted.len().min(entry.logit_rows);
        for (&id, row) in predicted[..rows].iter().zip(first_row..) {
            let logits = results.scores.logits(row, loaded.checkpoint.weights.head().rows());
            self.send(Event::PromptLogprobs(Logprobs::new(logits, id, count)));
        }
        entry.logit_rows -= rows;
        if entry.logit_rows > 0 && self.ids.len() == self.max_len {
            entry.logit_rows = 0;
            self.ending = Some(Ok(FinishReason::Length));
        }
        rows
    }

    /// Chooses the token that follows `row`, and says whether that ends the reply.
    fn sample(
        &mut self,
        loaded: &LoadedModel,
        results: Results,
        pool: &mut Pool,
        counts: &mut OpCounts,
        row: usize,
    ) -> Result<Option<FinishReason>> {
        let model = &loaded.checkpoint;
        let adjustments = self.sampler.adjustments(&self.ids)?;
        head::best(loaded.head(), results, pool, row, adjustments, counts, &mut self.candidates)?;
        let id = self.sampler.draw(&self.candidates, self.ids.len());
        self.record.first_token.get_or_insert_with(Instant::now);
        if self.request.receipt {
            self.record.state_digest.add(results.buffers.hidden_state(row, model.spec.width));
            loaded.sha256.start();
        }
        if model.text.stop_tokens.contains(&id) {
            self.record.stop_token = Some(id);
            return Ok(Some(FinishReason::Stop));
        }

        self.sampler.accept(id)?;
        self.ids.push(id);
        self.record.usage.generated_tokens += 1;
        if let Some(count) = self.request.logprobs {
            let logits = results.scores.logits(row, model.weights.head().rows());
            self.send(Event::Logprobs(Logprobs::new(logits, id, count)));
        }
        let piece = self.text.push(&model.text.tokenizer, id).to_owned();
        self.send_text(piece);
        Ok(match self.text.stop_string().is_some() {
            true => Some(FinishReason::Stop),
            false => (self.ids.len() == self.max_len).then_some(FinishReason::Length),
        })
    }

    /// Sends the last event. A job that never left the queue has no state.
    pub(super) fn close(mut self, loaded: &LoadedModel, state: Option<&SequenceState>) {
        if let (Some(lent), Some(state)) = (&self.lent_state, state) {
            lock(lent).clone_from(state);
        }
        let usage = self.record.usage;
        let ending = self.ending.take().unwrap_or(Err(Error::Internal));
        if ending.is_ok() {
            let held = self.text.finish(&loaded.checkpoint.text.tokenizer).to_owned();
            self.send_text(held);
        }
        let last = ending.map(|reason| {
            let finish = self.record.finish(loaded, &self.request, reason, &self.ids, self.text);
            Event::Finish(Box::new(finish))
        });
        let error = last.as_ref().err().map(ToString::to_string);
        tracing::debug!(?usage, error, "request ended");
        let _ = self.events.send(last);
    }
}
