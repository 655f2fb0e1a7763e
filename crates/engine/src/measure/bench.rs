//! How fast a model runs, as `llama-bench` measures it.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};
use std::{fmt, slice};

use trefoil_threads::Simulated;

use crate::api::Model;
use crate::exec::counts::OpCounts;
use crate::exec::profile::Stage;
use crate::exec::{Executor, Pool, for_each_sequence};
use crate::forward::batch::{BatchEntry, batches, first_logit_rows};
use crate::forward::head;
use crate::loaded::LoadedModel;
use crate::sample::{Adjustments, mix};
use crate::state::SequenceState;
use crate::types::{Error, Result, Task};

/// A decode step picks this many of the best tokens, as sampling does by default.
const TOP_K: usize = 40;

/// One timed run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Speed {
    /// Summed over the sequences.
    pub tokens_per_second: f64,
    /// Where the time went.
    pub stages: Vec<(&'static str, Duration)>,
    /// The kernels that ran.
    pub kernels: BTreeSet<String>,
    /// After [`Bench::simulate`], the time that so many threads would have taken.
    pub critical_path: Option<CriticalPath>,
}

/// A run's time on more threads than it had, if they shared no cache or memory bus.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CriticalPath {
    /// The work that only one thread does.
    pub serial: Duration,
    /// In each phase of tiles, the time of the thread that would finish last.
    pub phases: Duration,
}

/// Times prefill and decode on random tokens, without speculation.
pub struct Bench<'a> {
    loaded: &'a LoadedModel,
    entries: Vec<BatchEntry>,
    /// Each sequence at the depth from which every run starts.
    starts: Vec<SequenceState>,
    drawn: u64,
    /// Stands in for the model's own threads.
    simulation: Option<Pool>,
}

impl<'a> Bench<'a> {
    /// Warms the model up, and fills `sequences` caches with `depth` tokens each.
    pub fn new(model: &'a Model, sequences: usize, depth: usize) -> Result<Self> {
        let loaded = &*model.loaded;
        loaded.check_task(Task::Generate)?;
        let most = loaded.options.parallel.get();
        if !(1..=most).contains(&sequences) {
            return Err(Error::invalid(
                "sequences",
                format!("must be from 1 to the model's {most} slots, not {sequences}"),
            ));
        }
        model.warm_up()?;
        let starts = vec![loaded.new_state(); sequences];
        let may_screen = loaded.may_screen(TOP_K);
        let entry = |state| BatchEntry { may_screen, ..BatchEntry::new(state) };
        let entries = starts.iter().cloned().map(entry).collect();
        let mut bench = Self { loaded, entries, starts, drawn: 0, simulation: None };
        bench.prefill(depth)?;
        bench.starts = bench.entries.iter().map(|entry| entry.state.clone()).collect();
        Ok(bench)
    }

    /// From now on, cuts the work as for `threads` threads, and times each tile on this one.
    pub fn simulate(&mut self, threads: NonZeroUsize) {
        self.simulation = Some(Pool::simulated(threads));
    }

    /// Reads `tokens` more tokens into each sequence in turn, and picks the top 40 after the last.
    pub fn prefill(&mut self, tokens: usize) -> Result<Speed> {
        self.timed(tokens, |bench, executor, counts| {
            for index in 0..bench.entries.len() {
                let ids: Vec<_> = (0..tokens).map(|_| bench.random_id()).collect();
                let batch = bench.loaded.options.batch.get();
                let entry = &mut bench.entries[index];
                for (span, logit_rows) in batches(tokens, tokens.saturating_sub(1), batch) {
                    entry.plan(&ids[span], logit_rows);
                    pass(bench.loaded, executor, slice::from_mut(entry), counts)?;
                }
            }
            Ok(())
        })
    }

    /// Takes `tokens` steps with all sequences together, picking each one's top 40 at every step.
    pub fn decode(&mut self, tokens: usize) -> Result<Speed> {
        self.timed(tokens, |bench, executor, counts| {
            for _ in 0..tokens {
                for index in 0..bench.entries.len() {
                    let id = bench.random_id();
                    bench.entries[index].plan(&[id], 1);
                }
                pass(bench.loaded, executor, &mut bench.entries, counts)?;
            }
            Ok(())
        })
    }

    fn random_id(&mut self) -> u32 {
        self.drawn += 1;
        (mix(self.drawn) % self.loaded.checkpoint.vocabulary as u64) as u32
    }

    /// The scheduler makes requests wait for memory. Here all sequences must fit at once.
    fn check_room(&self, tokens: usize) -> Result<()> {
        self.loaded.check_fits(tokens)?;
        let each = self.loaded.state_bytes(tokens);
        let room = self.loaded.budget.caches;
        if each.saturating_mul(self.entries.len()) <= room {
            return Ok(());
        }
        let problem = format!(
            "must be at most {} with {tokens} tokens each, since caches may take {} MB",
            room / each,
            room / 1_000_000
        );
        Err(Error::invalid("sequences", problem))
    }

    fn swap_pools(&mut self, executor: &mut Executor) {
        if let Some(pool) = &mut self.simulation {
            std::mem::swap(pool, &mut executor.pool);
        }
    }

    fn timed(
        &mut self,
        tokens: usize,
        run: impl FnOnce(&mut Self, &mut Executor, &mut OpCounts) -> Result<()>,
    ) -> Result<Speed> {
        self.check_room(self.starts[0].len().saturating_add(tokens))?;
        for (entry, start) in self.entries.iter_mut().zip(&self.starts) {
            entry.state.clone_from(start);
        }
        let executor = &mut *self.loaded.executor();
        let mut counts = OpCounts::default();
        executor.profile.take();
        let start = Instant::now();
        self.swap_pools(executor);
        let outcome = run(self, executor, &mut counts);
        let elapsed = start.elapsed();
        let simulated = executor.pool.take_simulated();
        self.swap_pools(executor);
        outcome?;
        Ok(Speed {
            tokens_per_second: (tokens * self.entries.len()) as f64 / elapsed.as_secs_f64(),
            critical_path: simulated.map(|Simulated { spent, needed }| CriticalPath {
                serial: elapsed.saturating_sub(spent),
                phases: needed,
            }),
            stages: executor.profile.take(),
            kernels: counts.kernels.iter().map(|tally| tally.id.to_string()).collect(),
        })
    }
}

impl fmt::Debug for Bench<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bench = f.debug_struct("Bench");
        bench
            .field("sequences", &self.entries.len())
            .field("depth", &self.starts[0].len())
            .finish_non_exhaustive()
    }
}

fn pass(
    loaded: &LoadedModel,
    executor: &mut Executor,
    entries: &mut [BatchEntry],
    counts: &mut OpCounts,
) -> Result<()> {
    loaded.run(executor, entries, &|| false)?;
    let first_rows = first_logit_rows(entries);
    let mut parts: Vec<_> = entries.iter_mut().zip(first_rows).map(|part| (part, Ok(()))).collect();
    let (results, pool) = executor.results();
    for_each_sequence(pool, &mut parts, |((entry, row), outcome), pool| {
        entry.commit_all();
        if entry.logit_rows > 0 {
            let head = loaded.head();
            let top = Adjustments::top(TOP_K);
            *outcome =
                head::best(head, results, pool, *row, &top, &mut entry.counts, &mut Vec::new());
        }
    });
    executor.profile.charge(Stage::Pick);
    parts.into_iter().try_for_each(|((entry, _), outcome)| {
        counts.add(&entry.counts);
        outcome
    })
}
