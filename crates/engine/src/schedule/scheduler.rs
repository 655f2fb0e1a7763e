//! Continuous batching: every pass carries one step of each running reply, and a slice of the
//! prompts that are still being read.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use trefoil_kernels::attention::PAGE;

use super::job::Job;
use super::prefix::Prefixes;
use crate::Stats;
use crate::exec::counts::OpCounts;
use crate::forward::Outcome;
use crate::forward::batch::BatchEntry;
use crate::forward::machine::Machine;
use crate::loaded::LoadedModel;
use crate::state::SequenceState;
use crate::types::sync::lock;
use crate::{Error, Result};

/// The prompt tokens in a pass that replies are waiting on.
const SHARED_BATCH: usize = 48;
/// With more replies than this, passes are bound by arithmetic, and guesses are no longer free.
const MAX_DRAFTING_JOBS: usize = 2;

#[derive(Default)]
struct SharedStats {
    stats: Stats,
    /// Requests that are submitted and not yet closed.
    open: usize,
    work: OpCounts,
}

/// The handle on a model's scheduling thread.
pub(crate) struct Scheduler {
    inbox: Option<flume::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    shared: Arc<Mutex<SharedStats>>,
    capacity: usize,
}

impl Scheduler {
    pub(crate) fn start(loaded: Arc<LoadedModel>) -> Result<Self> {
        let (inbox, arrivals) = flume::unbounded();
        let (shared, capacity) = (
            Arc::default(),
            loaded.options.max_waiting.saturating_add(loaded.options.parallel.get()),
        );
        let state = State {
            loaded,
            shared: Arc::clone(&shared),
            waiting: VecDeque::new(),
            jobs: Vec::new(),
            entries: Vec::new(),
            prefixes: Prefixes::default(),
        };
        let thread = thread::Builder::new()
            .name("trefoil-0".to_owned())
            .spawn(move || state.serve(&arrivals));
        Ok(Self {
            inbox: Some(inbox),
            thread: Some(thread.map_err(Error::System)?),
            shared,
            capacity,
        })
    }

    pub(crate) fn submit(&self, job: Job) -> Result<()> {
        let mut shared = lock(&self.shared);
        if shared.open >= self.capacity {
            return Err(Error::Busy { waiting: shared.open - shared.stats.running });
        }
        self.inbox.as_ref().and_then(|inbox| inbox.send(job).ok()).ok_or(Error::Internal)?;
        shared.open += 1;
        Ok(())
    }

    pub(crate) fn stats(&self) -> Stats {
        let shared = lock(&self.shared);
        let kernel_calls =
            shared.work.kernels.iter().map(|tally| (tally.id.to_string(), tally.calls)).collect();
        Stats { waiting: shared.open - shared.stats.running, kernel_calls, ..shared.stats.clone() }
    }
}

impl Drop for Scheduler {
    /// An idle thread is waited for, so that the model's memory is free on return. A busy one
    /// finishes the replies that are still being read, and frees the model after them.
    fn drop(&mut self) {
        self.inbox = None;
        if let Some(thread) = self.thread.take().filter(|_| lock(&self.shared).open == 0) {
            let _ = thread.join();
        }
    }
}

/// What the scheduling thread owns.
struct State {
    loaded: Arc<LoadedModel>,
    shared: Arc<Mutex<SharedStats>>,
    waiting: VecDeque<Job>,
    /// The running jobs, and at the same indices their entries.
    jobs: Vec<Job>,
    entries: Vec<BatchEntry>,
    prefixes: Prefixes,
}

impl State {
    fn serve(mut self, arrivals: &flume::Receiver<Job>) {
        loop {
            if self.jobs.is_empty() && self.waiting.is_empty() {
                let Ok(job) = arrivals.recv() else { return };
                self.waiting.push_back(job);
            }
            self.waiting.extend(arrivals.try_iter());
            self.close_ended();
            self.admit();
            if !self.jobs.is_empty() && catch_unwind(AssertUnwindSafe(|| self.step())).is_err() {
                self.jobs.iter_mut().for_each(|job| job.ending = Some(Err(Error::Internal)));
            }
        }
    }

    fn close_ended(&mut self) {
        for job in self.jobs.iter_mut().chain(&mut self.waiting).filter(|job| job.ending.is_none())
        {
            job.ending = job.interruption().map(Ok);
        }
        while let Some(index) = self.waiting.iter().position(|job| job.ending.is_some()) {
            lock(&self.shared).open -= 1;
            self.waiting.remove(index).into_iter().for_each(|job| job.close(&self.loaded, None));
        }
        while let Some(index) = self.jobs.iter().position(|job| job.ending.is_some()) {
            let (job, BatchEntry { state: cache, .. }) =
                (self.jobs.remove(index), self.entries.remove(index));
            self.prefixes.insert(cache.clone());
            self.balance_books(1);
            job.close(&self.loaded, Some(&cache));
        }
    }

    /// The memory that running jobs may come to need.
    fn reserved(&self) -> usize {
        self.jobs
            .iter()
            .zip(&self.entries)
            .map(|(job, entry)| entry.state.bytes_for(job.max_len))
            .fold(0, usize::saturating_add)
    }

    /// Keeps the prefixes within what running jobs leave of the budget, and publishes the load.
    fn balance_books(&mut self, closed: usize) {
        let running: usize =
            self.entries.iter().map(|entry| entry.state.bytes_for(entry.state.len() + PAGE)).sum();
        self.prefixes.shrink_to(self.loaded.budget.caches.saturating_sub(running));
        let mut shared = lock(&self.shared);
        shared.open -= closed;
        (shared.stats.running, shared.stats.cache_bytes) =
            (self.jobs.len(), running + self.prefixes.bytes());
    }

    /// Gives free slots to waiting jobs, in their order of arrival, while memory lasts.
    fn admit(&mut self) {
        let mut index = 0;
        while self.jobs.len() < self.loaded.options.parallel.get()
            && let Some(job) = self.waiting.get(index)
        {
            let empty = self.loaded.new_state();
            if !self.jobs.is_empty()
                && self.reserved().saturating_add(empty.bytes_for(job.max_len))
                    > self.loaded.budget.caches
            {
                break;
            }
            // The last token is always computed, for its logits.
            let prefix = &job.ids[..job.ids.len() - 1];
            let lent = job.lent_cache.as_ref().map(|cache| lock(cache).clone());
            let known = self
                .entries
                .iter()
                .map(|entry| &entry.state)
                .chain(self.prefixes.closest(prefix))
                .chain(&lent);
            let mut cache: SequenceState =
                known.max_by_key(|cache| cache.common_prefix(prefix)).unwrap_or(&empty).clone();
            cache.truncate(cache.common_prefix(prefix));

            // Waiting for a job that is about to compute the same tokens is quicker than joining it.
            let ahead = prefix.get(..cache.len() + SHARED_BATCH);
            if self.jobs.iter().any(|other| {
                !other.is_decoding() && ahead.is_some_and(|ahead| other.ids.starts_with(ahead))
            }) {
                index += 1;
            } else if let Some(mut job) = self.waiting.remove(index) {
                let stats = &mut lock(&self.shared).stats;
                stats.prompt_tokens += job.ids.len() as u64;
                stats.cached_tokens += cache.len() as u64;
                self.entries.push(job.admit(cache));
                self.jobs.push(job);
            }
        }
        self.balance_books(0);
    }

    fn step(&mut self) {
        let decoding = self.jobs.iter().filter(|job| job.is_decoding()).count();
        let batch = self.loaded.options.batch.get();
        let mut budget =
            if self.jobs.len() > 1 && decoding > 0 { batch.min(SHARED_BATCH) } else { batch };
        let mut prompts = self.jobs.len() - decoding;
        // Prompts share the budget evenly, so that a long one holds up no short one.
        for (job, entry) in self.jobs.iter().zip(&mut self.entries).rev() {
            if job.is_decoding() {
                job.plan_decode(entry, self.jobs.len() <= MAX_DRAFTING_JOBS);
            } else {
                job.plan_prefill(entry, (budget / prompts).max(1));
                (budget, prompts) = (budget.saturating_sub(entry.tokens.len()), prompts - 1);
            }
        }

        let loaded = Arc::clone(&self.loaded);
        let machine = &mut *loaded.machine();
        if self.pass(machine, 0..self.jobs.len()).is_err() {
            // Alone, each job gets what it would have got without the others: tokens, or its error.
            for index in 0..self.jobs.len() {
                if let Err(error) = self.pass(machine, index..index + 1) {
                    self.jobs[index].ending = Some(Err(error));
                }
            }
        }
    }

    fn pass(&mut self, machine: &mut Machine, range: Range<usize>) -> Result<()> {
        let (loaded, jobs, entries) =
            (&self.loaded, &mut self.jobs[range.clone()], &mut self.entries[range]);
        let may_screen = jobs
            .iter()
            .zip(&*entries)
            .all(|(job, entry)| entry.logit_rows == 0 || job.may_screen(loaded));
        if may_screen && jobs.iter().any(Job::is_decoding) {
            // Only now, so that the first token does not wait for it.
            machine.build_screen(&loaded.checkpoint)?;
        }
        let abandoned = || jobs.iter().all(|job| job.interruption().is_some());
        if machine.run(&loaded.checkpoint, entries, may_screen, &abandoned)? == Outcome::Abandoned {
            return Ok(());
        }
        let mut first_row = 0;
        for (job, entry) in jobs.iter_mut().zip(entries) {
            let before = job.usage.generated_tokens;
            job.advance(loaded, machine, entry, first_row);
            first_row += entry.logit_rows;
            let mut shared = lock(&self.shared);
            shared.work.add(&entry.counts);
            shared.stats.generated_tokens += (job.usage.generated_tokens - before) as u64;
        }
        Ok(())
    }
}
