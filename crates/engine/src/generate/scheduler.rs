//! Continuous batching: every pass carries one step of each running reply, and a slice of the
//! prompts that are still being read.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use trefoil_kernels::attention::PAGE;

use super::Stats;
use super::job::Job;
use super::prefix::Prefixes;
use crate::cache::KvCache;
use crate::engine::Engine;
use crate::machine::Machine;
use crate::sync::lock;
use crate::track::Track;
use crate::transformer::Outcome;
use crate::work::Work;
use crate::{Error, Result};

/// The prompt tokens in a pass that replies are waiting on.
const SHARED_BATCH: usize = 48;
/// With more replies than this, passes are bound by arithmetic, and guesses are no longer free.
const MAX_DRAFTING_JOBS: usize = 2;

#[derive(Default)]
struct Books {
    stats: Stats,
    /// Requests that are submitted and not yet closed.
    open: usize,
    work: Work,
}

/// The handle on a model's scheduling thread.
pub(crate) struct Scheduler {
    inbox: Option<flume::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
    books: Arc<Mutex<Books>>,
    capacity: usize,
}

impl Scheduler {
    pub(crate) fn start(engine: Arc<Engine>) -> Result<Self> {
        let (inbox, arrivals) = flume::unbounded();
        let (books, capacity) = (
            Arc::default(),
            engine.options.max_waiting.saturating_add(engine.options.parallel.get()),
        );
        let state = State {
            engine,
            books: Arc::clone(&books),
            waiting: VecDeque::new(),
            jobs: Vec::new(),
            tracks: Vec::new(),
            prefixes: Prefixes::default(),
        };
        let thread = thread::Builder::new()
            .name("trefoil-0".to_owned())
            .spawn(move || state.serve(&arrivals));
        Ok(Self {
            inbox: Some(inbox),
            thread: Some(thread.map_err(Error::System)?),
            books,
            capacity,
        })
    }

    pub(super) fn submit(&self, job: Job) -> Result<()> {
        let mut books = lock(&self.books);
        if books.open >= self.capacity {
            return Err(Error::Busy { waiting: books.open - books.stats.running });
        }
        self.inbox.as_ref().and_then(|inbox| inbox.send(job).ok()).ok_or(Error::Internal)?;
        books.open += 1;
        Ok(())
    }

    pub(crate) fn stats(&self) -> Stats {
        let books = lock(&self.books);
        let kernel_calls =
            books.work.kernels.iter().map(|tally| (tally.id.to_string(), tally.calls)).collect();
        Stats { waiting: books.open - books.stats.running, kernel_calls, ..books.stats.clone() }
    }
}

impl Drop for Scheduler {
    /// An idle thread is waited for, so that the model's memory is free on return. A busy one
    /// finishes the replies that are still being read, and frees the model after them.
    fn drop(&mut self) {
        self.inbox = None;
        if let Some(thread) = self.thread.take().filter(|_| lock(&self.books).open == 0) {
            let _ = thread.join();
        }
    }
}

/// What the scheduling thread owns.
struct State {
    engine: Arc<Engine>,
    books: Arc<Mutex<Books>>,
    waiting: VecDeque<Job>,
    /// The running jobs, and at the same indices their tracks.
    jobs: Vec<Job>,
    tracks: Vec<Track>,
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
            lock(&self.books).open -= 1;
            self.waiting.remove(index).into_iter().for_each(|job| job.close(&self.engine, None));
        }
        while let Some(index) = self.jobs.iter().position(|job| job.ending.is_some()) {
            let (job, Track { cache, .. }) = (self.jobs.remove(index), self.tracks.remove(index));
            self.prefixes.insert(cache.clone());
            self.balance_books(1);
            job.close(&self.engine, Some(&cache));
        }
    }

    /// The memory that running jobs may come to need.
    fn reserved(&self) -> usize {
        self.jobs
            .iter()
            .zip(&self.tracks)
            .map(|(job, track)| track.cache.bytes_for(job.max_len))
            .fold(0, usize::saturating_add)
    }

    /// Keeps the prefixes within what running jobs leave of the budget, and publishes the load.
    fn balance_books(&mut self, closed: usize) {
        let running: usize =
            self.tracks.iter().map(|track| track.cache.bytes_for(track.cache.len() + PAGE)).sum();
        self.prefixes.shrink_to(self.engine.budget.caches.saturating_sub(running));
        let mut books = lock(&self.books);
        books.open -= closed;
        (books.stats.running, books.stats.cache_bytes) =
            (self.jobs.len(), running + self.prefixes.bytes());
    }

    /// Gives free slots to waiting jobs, in their order of arrival, while memory lasts.
    fn admit(&mut self) {
        let mut index = 0;
        while self.jobs.len() < self.engine.options.parallel.get()
            && let Some(job) = self.waiting.get(index)
        {
            let empty = self.engine.new_cache();
            if !self.jobs.is_empty()
                && self.reserved().saturating_add(empty.bytes_for(job.max_len))
                    > self.engine.budget.caches
            {
                break;
            }
            // The last token is always computed, for its logits.
            let prefix = &job.ids[..job.ids.len() - 1];
            let lent = job.lent_cache.as_ref().map(|cache| lock(cache).clone());
            let known = self
                .tracks
                .iter()
                .map(|track| &track.cache)
                .chain(self.prefixes.closest(prefix))
                .chain(&lent);
            let mut cache: KvCache =
                known.max_by_key(|cache| cache.common_prefix(prefix)).unwrap_or(&empty).clone();
            cache.truncate(cache.common_prefix(prefix));

            // Waiting for a job that is about to compute the same tokens is quicker than joining it.
            let ahead = prefix.get(..cache.len() + SHARED_BATCH);
            if self.jobs.iter().any(|other| {
                !other.is_decoding() && ahead.is_some_and(|ahead| other.ids.starts_with(ahead))
            }) {
                index += 1;
            } else if let Some(mut job) = self.waiting.remove(index) {
                let stats = &mut lock(&self.books).stats;
                stats.prompt_tokens += job.ids.len() as u64;
                stats.cached_tokens += cache.len() as u64;
                self.tracks.push(job.admit(cache));
                self.jobs.push(job);
            }
        }
        self.balance_books(0);
    }

    fn step(&mut self) {
        let decoding = self.jobs.iter().filter(|job| job.is_decoding()).count();
        let batch = self.engine.options.batch.get();
        let mut budget =
            if self.jobs.len() > 1 && decoding > 0 { batch.min(SHARED_BATCH) } else { batch };
        let mut prompts = self.jobs.len() - decoding;
        // Prompts share the budget evenly, so that a long one holds up no short one.
        for (job, track) in self.jobs.iter().zip(&mut self.tracks).rev() {
            if job.is_decoding() {
                job.plan_decode(track, self.jobs.len() <= MAX_DRAFTING_JOBS);
            } else {
                job.plan_prefill(track, (budget / prompts).max(1));
                (budget, prompts) = (budget.saturating_sub(track.feed.len()), prompts - 1);
            }
        }

        let engine = Arc::clone(&self.engine);
        let machine = &mut *engine.machine();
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
        let (engine, jobs, tracks) =
            (&self.engine, &mut self.jobs[range.clone()], &mut self.tracks[range]);
        let may_screen = jobs
            .iter()
            .zip(&*tracks)
            .all(|(job, track)| track.wanted == 0 || job.may_screen(engine));
        if may_screen && jobs.iter().any(Job::is_decoding) {
            // Only now, so that the first token does not wait for it.
            machine.build_screen(&engine.model)?;
        }
        let abandoned = || jobs.iter().all(|job| job.interruption().is_some());
        if machine.run(&engine.model, tracks, may_screen, &abandoned)? == Outcome::Abandoned {
            return Ok(());
        }
        let mut first_row = 0;
        for (job, track) in jobs.iter_mut().zip(tracks) {
            let before = job.usage.generated_tokens;
            job.advance(engine, machine, track, first_row);
            first_row += track.wanted;
            let mut books = lock(&self.books);
            books.work.add(&track.work);
            books.stats.generated_tokens += (job.usage.generated_tokens - before) as u64;
        }
        Ok(())
    }
}
