//! How fast a model runs, as `llama-bench` measures it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fmt, slice};

use crate::exec::counts::OpCounts;
use crate::forward::batch::{BatchEntry, batches};
use crate::forward::machine::Machine;
use crate::loaded::LoadedModel;
use crate::sample::{Adjustments, mix};
use crate::{Error, Model, Result};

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
}

/// Times prefill and decode on random tokens, without speculation.
pub struct Bench<'a> {
    loaded: &'a LoadedModel,
    entries: Vec<BatchEntry>,
    depth: usize,
    drawn: u64,
}

impl<'a> Bench<'a> {
    /// Warms the model up, and fills `sequences` caches with `depth` tokens each.
    pub fn new(model: &'a Model, sequences: usize, depth: usize) -> Result<Self> {
        let loaded = &*model.loaded;
        let most = loaded.options.parallel.get();
        if !(1..=most).contains(&sequences) {
            return Err(Error::invalid(
                "sequences",
                format!("must be from 1 to the model's {most} slots, not {sequences}"),
            ));
        }
        model.warm_up()?;
        let entries = (0..sequences).map(|_| BatchEntry::new(loaded.new_state())).collect();
        let mut bench = Self { loaded, entries, depth: 0, drawn: 0 };
        bench.prefill(depth)?;
        bench.depth = depth;
        Ok(bench)
    }

    /// Reads `tokens` more tokens into each sequence in turn, and picks the top 40 after the last.
    pub fn prefill(&mut self, tokens: usize) -> Result<Speed> {
        self.timed(tokens, |bench, machine, work| {
            for index in 0..bench.entries.len() {
                let ids: Vec<_> = (0..tokens).map(|_| bench.random_id()).collect();
                for (span, wanted) in
                    batches(tokens, tokens.saturating_sub(1), bench.loaded.options.batch.get())
                {
                    bench.entries[index].plan(&ids[span], wanted);
                    pass(bench.loaded, machine, slice::from_mut(&mut bench.entries[index]), work)?;
                }
            }
            Ok(())
        })
    }

    /// Takes `tokens` steps with all sequences together, picking each one's top 40 at every step.
    pub fn decode(&mut self, tokens: usize) -> Result<Speed> {
        self.timed(tokens, |bench, machine, work| {
            for _ in 0..tokens {
                for index in 0..bench.entries.len() {
                    let id = bench.random_id();
                    bench.entries[index].plan(&[id], 1);
                }
                pass(bench.loaded, machine, &mut bench.entries, work)?;
            }
            Ok(())
        })
    }

    fn random_id(&mut self) -> u32 {
        self.drawn += 1;
        (mix(self.drawn) % self.loaded.checkpoint.config.vocabulary as u64) as u32
    }

    /// The scheduler makes requests wait for memory. Here all sequences must fit at once.
    fn check_room(&self, tokens: usize) -> Result<()> {
        self.loaded.check_fits(tokens)?;
        let (each, room) = (self.loaded.new_state().bytes_for(tokens), self.loaded.budget.caches);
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

    fn timed(
        &mut self,
        tokens: usize,
        run: impl FnOnce(&mut Self, &mut Machine, &mut OpCounts) -> Result<()>,
    ) -> Result<Speed> {
        self.check_room(self.depth.saturating_add(tokens))?;
        self.entries.iter_mut().for_each(|entry| entry.state.truncate(self.depth));
        let (machine, mut work) = (&mut *self.loaded.machine(), OpCounts::default());
        machine.executor.profile.take();
        let start = Instant::now();
        run(self, machine, &mut work)?;
        Ok(Speed {
            tokens_per_second: (tokens * self.entries.len()) as f64 / start.elapsed().as_secs_f64(),
            stages: machine.executor.profile.take(),
            kernels: work.kernels.iter().map(|tally| tally.id.to_string()).collect(),
        })
    }
}

impl fmt::Debug for Bench<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bench = f.debug_struct("Bench");
        bench
            .field("sequences", &self.entries.len())
            .field("depth", &self.depth)
            .finish_non_exhaustive()
    }
}

fn pass(
    loaded: &LoadedModel,
    machine: &mut Machine,
    entries: &mut [BatchEntry],
    work: &mut OpCounts,
) -> Result<()> {
    machine.run(&loaded.checkpoint, entries, loaded.may_screen(TOP_K), &|| false)?;
    let (top, mut best) = (Adjustments::top(TOP_K), Vec::new());
    for row in 0..entries.iter().map(|entry| entry.logit_rows).sum() {
        machine.best(&loaded.checkpoint, row, &top, work, &mut best)?;
    }
    entries.iter().for_each(|entry| work.add(&entry.counts));
    Ok(())
}
