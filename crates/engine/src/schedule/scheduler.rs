//! Continuous batching: every pass carries one step of each running reply, and a slice of the
//! prompts that are still being read. Texts to embed or rerank get passes of their own, in between.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use trefoil_kernels::attention::PAGE;

use super::job::Job;
use super::ledger::Account;
use super::pooler::Pooler;
use super::queue::{Arrival, Queue, SharedStats};
use super::room::may_grow;
use crate::exec::{Executor, for_each_sequence, memory};
use crate::forward::Outcome;
use crate::forward::batch::{BatchEntry, first_logit_rows};
use crate::loaded::LoadedModel;
use crate::state::{SequenceState, common_prefix};
use crate::types::sync::lock;
use crate::types::{Error, Result};

/// Caps the prefill tokens in a batch while other requests decode, to bound their latency.
const MAX_PREFILL_BESIDE_DECODE: usize = 48;
/// A job waits for another that is about to compute at least this much of its prompt.
const MIN_PREFIX_TO_WAIT_FOR: usize = 48;
/// With more replies than this, passes are bound by arithmetic, and guesses are no longer free.
const MAX_DRAFTING_JOBS: usize = 2;

/// Decides what each pass computes. It has no thread of its own, and moves only when stepped.
pub(super) struct Scheduler {
    loaded: Arc<LoadedModel>,
    arrivals: flume::Receiver<Arrival>,
    shared: Arc<Mutex<SharedStats>>,
    waiting: VecDeque<Job>,
    /// The running jobs, and at the same indices their entries.
    jobs: Vec<Job>,
    entries: Vec<BatchEntry>,
    account: Arc<Account>,
    pooler: Pooler,
}

impl Scheduler {
    pub(super) fn new(loaded: Arc<LoadedModel>) -> (Self, Queue) {
        let (jobs, arrivals) = flume::unbounded();
        let capacity = loaded.options.max_waiting.saturating_add(loaded.options.parallel.get());
        let queue = Queue { jobs, shared: Arc::default(), capacity };
        let scheduler = Self {
            account: Account::open(loaded.options.share_memory, loaded.budget.weights),
            loaded,
            arrivals,
            shared: Arc::clone(&queue.shared),
            waiting: VecDeque::new(),
            jobs: Vec::new(),
            entries: Vec::new(),
            pooler: Pooler::default(),
        };
        (scheduler, queue)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.jobs.is_empty()
            && self.waiting.is_empty()
            && self.pooler.len() == 0
            && self.arrivals.is_empty()
    }

    /// Blocks while there is nothing to do. Returns false if there never will be again.
    pub(super) fn wait_for_work(&mut self) -> bool {
        !self.is_idle() || self.arrivals.recv().map(|job| self.take_in(job)).is_ok()
    }

    fn take_in(&mut self, arrival: Arrival) {
        match arrival {
            Arrival::Reply(job) => self.waiting.push_back(*job),
            Arrival::Pooling(job) => self.pooler.push(*job),
        }
    }

    /// Runs one pass for each kind of job that can run.
    pub(super) fn step(&mut self) {
        self.update_jobs();
        self.run_batch();
        if self.pooler.len() > 0 {
            self.pooler.step(&self.loaded, self.prefill_limit(), &self.shared);
        }
    }

    /// Takes in the jobs that have arrived, closes those that have ended, and fills free slots.
    pub(super) fn update_jobs(&mut self) {
        while let Ok(arrival) = self.arrivals.try_recv() {
            self.take_in(arrival);
        }
        self.close_ended();
        self.grant_room();
        self.admit();
        self.evict();
        self.publish_stats(0);
    }

    /// Plans a batch for the running jobs, computes it, and gives each job its result.
    pub(super) fn run_batch(&mut self) {
        if self.jobs.is_empty() {
            return;
        }
        let batch = AssertUnwindSafe(|| {
            self.plan();
            self.compute();
        });
        if catch_unwind(batch).is_err() {
            self.jobs.iter_mut().for_each(|job| job.ending = Some(Err(Error::Internal)));
        }
    }

    /// The load is published before each job's last event, so that its caller never sees it stale.
    fn close_ended(&mut self) {
        for job in self.jobs.iter_mut().chain(&mut self.waiting) {
            if job.ending.is_none() {
                job.ending = job.interruption().map(Ok);
            }
        }
        while let Some(index) = self.waiting.iter().position(|job| job.ending.is_some())
            && let Some(job) = self.waiting.remove(index)
        {
            self.publish_stats(1);
            job.close(&self.loaded, None);
        }
        while let Some(index) = self.jobs.iter().position(|job| job.ending.is_some()) {
            let job = self.jobs.remove(index);
            let state = self.entries.remove(index).state;
            self.account.prefixes().insert(state.clone());
            self.evict();
            while !memory::has_headroom() && self.account.drop_prefix() {}
            self.publish_stats(1);
            job.close(&self.loaded, Some(&state));
        }
        while let Some(job) = self.pooler.take_ended() {
            self.publish_stats(1);
            job.close(&self.loaded);
        }
    }

    /// The memory that running jobs hold, or will within a page.
    fn running_bytes(&self) -> usize {
        let running = self.jobs.iter().zip(&self.entries);
        let lens = running.map(|(job, entry)| job.granted_len.min(entry.state.len() + PAGE));
        lens.map(|len| self.loaded.state_bytes(len)).sum()
    }

    /// Keeps the remembered prefixes within what running jobs leave of the budget, and of any that
    /// the model shares.
    fn evict(&mut self) {
        let running = self.running_bytes();
        self.account.prefixes().shrink_to(self.loaded.budget.caches.saturating_sub(running));
        if !self.account.settle(running)
            && let Some(youngest) = self.jobs.last_mut()
        {
            let cause =
                io::Error::new(io::ErrorKind::OutOfMemory, "other models' replies hold the memory");
            youngest.ending.get_or_insert(Err(Error::System(cause)));
        }
    }

    fn publish_stats(&self, closed_jobs: usize) {
        let mut shared = lock(&self.shared);
        shared.open -= closed_jobs;
        shared.stats.running = self.jobs.len() + self.pooler.len();
        shared.stats.cache_bytes = self.running_bytes() + self.account.prefixes().bytes();
    }

    /// Lets the running jobs that have used their room have more, while memory lasts.
    fn grant_room(&mut self) {
        for index in 0..self.jobs.len() {
            if let (older, [job, younger @ ..]) = self.jobs.split_at_mut(index)
                && !job.has_room()
                && may_grow(&self.loaded, older, job, younger)
            {
                job.granted_len = job.wanted_len();
            }
        }
    }

    /// Gives free slots to waiting jobs, in their order of arrival, while memory lasts.
    fn admit(&mut self) {
        let mut index = 0;
        while self.jobs.len() < self.loaded.options.parallel.get()
            && index < self.waiting.len()
            && may_grow(&self.loaded, &self.jobs, &self.waiting[index], &[])
        {
            let state = self.starting_state(index);
            if self.wait_for_prefix(index, state.len()) {
                index += 1;
            } else if let Some(mut job) = self.waiting.remove(index) {
                let stats = &mut lock(&self.shared).stats;
                stats.prompt_tokens += job.ids.len() as u64;
                stats.cached_tokens += state.len() as u64;
                self.entries.push(job.admit(&self.loaded, state));
                self.jobs.push(job);
            }
        }
    }

    /// A state with as much of a waiting job's prompt as any known sequence can supply.
    fn starting_state(&mut self, index: usize) -> SequenceState {
        let job = &self.waiting[index];
        let prompt = job.reusable_prompt();
        let lent = job.lent_state.as_ref().map(|state| lock(state).clone());
        let running = self.entries.iter().map(|entry| &entry.state);
        let mut prefixes = self.account.prefixes();
        prefixes.touch(prompt);
        let known = running.chain(prefixes.iter()).chain(&lent);

        let shared_len =
            known.clone().map(|state| common_prefix(state.ids(), prompt)).max().unwrap_or(0);
        let best = known.max_by_key(|state| state.usable_prefix(prompt));
        let mut state = best.cloned().unwrap_or_else(|| self.loaded.new_state());
        let landed = state.rewind(common_prefix(state.ids(), prompt));
        // Where two prompts part, a third may too. The same prompt may also come again.
        if landed < shared_len {
            state.add_rewind_point(shared_len);
        }
        state.add_prompt_end(job.ids.len());
        state
    }

    /// Whether a running job is about to compute more of this waiting job's prompt than the
    /// `cached` tokens. Waiting for it is then quicker than joining it.
    fn wait_for_prefix(&mut self, index: usize, cached: usize) -> bool {
        let prompt = self.waiting[index].reusable_prompt();
        let mut waits = false;
        for (other, entry) in self.jobs.iter().zip(&mut self.entries) {
            let shared = common_prefix(&other.ids, prompt);
            let wanted = cached + MIN_PREFIX_TO_WAIT_FOR;
            if !other.is_decoding() && entry.state.len() < wanted && wanted <= shared {
                // Otherwise a window or a memory could move past that point before the waiting job's turn.
                entry.state.add_rewind_point(shared);
                waits = true;
            }
        }
        waits
    }

    /// The most prompt tokens in the next pass.
    fn prefill_limit(&self) -> usize {
        let batch = self.loaded.options.batch.get();
        let others_wait = self.jobs.iter().any(Job::is_decoding) || self.loaded.turns.is_busy();
        if others_wait { batch.min(MAX_PREFILL_BESIDE_DECODE) } else { batch }
    }

    pub(super) fn plan(&mut self) {
        let decoding = self.jobs.iter().filter(|job| job.is_decoding()).count();
        let mut prefill = self.prefill_limit();
        let mut prompts = self.jobs.len() - decoding;
        let may_draft = self.jobs.len() <= MAX_DRAFTING_JOBS;
        // Prompts share the prefill tokens evenly, so that a long one holds up no short one.
        for (job, entry) in self.jobs.iter_mut().zip(&mut self.entries).rev() {
            if !job.has_room() || job.ending.is_some() {
                entry.plan(&[], 0);
            } else if job.is_decoding() {
                job.plan_decode(&self.loaded, entry, may_draft);
            } else {
                job.plan_prefill(entry, (prefill / prompts).max(1));
                prefill = prefill.saturating_sub(entry.tokens.len());
                prompts -= 1;
            }
        }
    }

    pub(super) fn compute(&mut self) {
        let loaded = Arc::clone(&self.loaded);
        let executor = &mut *loaded.executor();
        if let Err(error) = self.pass(executor, 0..self.jobs.len()) {
            while matches!(error, Error::System(_)) && self.account.drop_prefix() {}
            // Alone, each job gets what it would have got without the others: tokens, or its error.
            for index in 0..self.jobs.len() {
                if let Err(error) = self.pass(executor, index..index + 1) {
                    self.jobs[index].ending = Some(Err(error));
                }
            }
        }
    }

    fn pass(&mut self, executor: &mut Executor, range: Range<usize>) -> Result<()> {
        let loaded = &self.loaded;
        let jobs = &mut self.jobs[range.clone()];
        let entries = &mut self.entries[range];
        if jobs.iter().any(Job::is_decoding) {
            // Only now, so that the first token does not wait for it.
            loaded.prepare_to_decode(executor, entries.iter().any(|entry| entry.may_screen))?;
        }
        let abandoned = || jobs.iter().all(|job| job.interruption().is_some());
        if loaded.run(executor, entries, &abandoned)? == Outcome::Abandoned {
            return Ok(());
        }
        let first_rows = first_logit_rows(entries);
        let mut parts: Vec<_> = jobs.iter_mut().zip(entries).zip(first_rows).collect();
        let (results, pool) = executor.results();
        for_each_sequence(pool, &mut parts, |((job, entry), first_row), pool| {
            let len = job.ids.len();
            let advance =
                AssertUnwindSafe(|| job.advance(loaded, results, pool, entry, *first_row));
            if catch_unwind(advance).is_err() {
                job.ending = Some(Err(Error::Internal));
            }
            let mut shared = lock(&self.shared);
            shared.counts.add(&entry.counts);
            shared.stats.generated_tokens += (job.ids.len() - len) as u64;
        });
        Ok(())
    }
}
