//! Measures of a model's quality and speed, by the methods of llama.cpp, so that figures compare.

use std::collections::BTreeSet;
use std::slice;
use std::time::{Duration, Instant};

use crate::engine::{Engine, Machine};
use crate::sampler::{Adjustments, mix};
use crate::sequence::batches;
use crate::transformer::Track;
use crate::work::Work;
use crate::{Error, Model, Result};

/// A decode step picks this many of the best tokens, as sampling does by default.
const TOP_K: usize = 40;

/// ln Σ eˣ, which turns logits into log-probabilities.
pub(crate) fn log_sum_exp(logits: &[f32]) -> f64 {
    let max = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let sum: f64 = logits.iter().map(|logit| f64::from(libm::expf(logit - max))).sum();
    f64::from(max) + libm::log(sum)
}

/// How well a model predicts a text.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Perplexity {
    /// e to the mean of the negative log-probabilities. Lower is better.
    pub value: f64,
    /// The predictions that were scored.
    pub tokens: usize,
    /// The chunks that have been scored.
    pub chunks_done: usize,
    /// The chunks in the text.
    pub chunks: usize,
}

/// Cuts the text into chunks of `context` tokens, drops the remainder, starts each with BOS if the
/// model wants one, and scores the second half of each. `progress` sees the figure after each chunk.
pub fn perplexity(
    model: &Model,
    text: &str,
    context: usize,
    mut progress: impl FnMut(Perplexity),
) -> Result<Perplexity> {
    if !(3..=model.context()).contains(&context) {
        return Err(Error::invalid(
            "context",
            format!("must be from 3 to {}, not {context}", model.context()),
        ));
    }
    let mut ids: Vec<_> = model.bos().into_iter().chain(model.tokenize(text)?).collect();
    let mut result =
        Perplexity { value: 0.0, tokens: 0, chunks_done: 0, chunks: ids.len() / context };
    if result.chunks == 0 {
        return Err(Error::invalid(
            "the text",
            format!("has {} tokens, fewer than one context of {context}", ids.len()),
        ));
    }
    let mut surprise = 0.0;
    for chunk in ids.chunks_exact_mut(context) {
        chunk[0] = model.bos().unwrap_or(chunk[0]);
        model.sequence().append(&chunk[..context - 1], context / 2, |position, logits| {
            surprise += log_sum_exp(logits) - f64::from(logits[chunk[position + 1] as usize]);
            result.tokens += 1;
        })?;
        result.value = libm::exp(surprise / result.tokens as f64);
        result.chunks_done += 1;
        progress(result);
    }
    Ok(result)
}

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
    engine: &'a Engine,
    tracks: Vec<Track>,
    depth: usize,
    drawn: u64,
}

impl<'a> Bench<'a> {
    /// Warms the model up, and fills `sequences` caches with `depth` tokens each.
    pub fn new(model: &'a Model, sequences: usize, depth: usize) -> Result<Self> {
        let engine = &*model.engine;
        let most = engine.options.parallel.get();
        if !(1..=most).contains(&sequences) {
            return Err(Error::invalid(
                "sequences",
                format!("must be from 1 to the model's {most} slots, not {sequences}"),
            ));
        }
        model.warm_up()?;
        let tracks = (0..sequences).map(|_| Track::new(engine.new_cache())).collect();
        let mut bench = Self { engine, tracks, depth: 0, drawn: 0 };
        bench.prefill(depth)?;
        bench.depth = depth;
        Ok(bench)
    }

    /// Reads `tokens` more tokens into each sequence in turn, and picks the top 40 after the last.
    pub fn prefill(&mut self, tokens: usize) -> Result<Speed> {
        self.timed(tokens, |bench, machine, work| {
            for index in 0..bench.tracks.len() {
                let ids: Vec<_> = (0..tokens).map(|_| bench.random_id()).collect();
                for (span, wanted) in
                    batches(tokens, tokens.saturating_sub(1), bench.engine.options.batch.get())
                {
                    bench.tracks[index].plan(&ids[span], wanted);
                    pass(bench.engine, machine, slice::from_mut(&mut bench.tracks[index]), work)?;
                }
            }
            Ok(())
        })
    }

    /// Takes `tokens` steps with all sequences together, picking each one's top 40 at every step.
    pub fn decode(&mut self, tokens: usize) -> Result<Speed> {
        self.timed(tokens, |bench, machine, work| {
            for _ in 0..tokens {
                for index in 0..bench.tracks.len() {
                    let id = bench.random_id();
                    bench.tracks[index].plan(&[id], 1);
                }
                pass(bench.engine, machine, &mut bench.tracks, work)?;
            }
            Ok(())
        })
    }

    fn random_id(&mut self) -> u32 {
        self.drawn += 1;
        (mix(self.drawn) % self.engine.model.config.vocabulary as u64) as u32
    }

    fn timed(
        &mut self,
        tokens: usize,
        run: impl FnOnce(&mut Self, &mut Machine, &mut Work) -> Result<()>,
    ) -> Result<Speed> {
        self.engine.check_fits(self.depth.saturating_add(tokens))?;
        self.tracks.iter_mut().for_each(|track| track.cache.truncate(self.depth));
        let (machine, mut work) = (&mut *self.engine.machine(), Work::default());
        machine.crew.profile.take();
        let start = Instant::now();
        run(self, machine, &mut work)?;
        Ok(Speed {
            tokens_per_second: (tokens * self.tracks.len()) as f64 / start.elapsed().as_secs_f64(),
            stages: machine.crew.profile.take(),
            kernels: work.kernels.iter().map(|tally| tally.id.to_string()).collect(),
        })
    }
}

fn pass(
    engine: &Engine,
    machine: &mut Machine,
    tracks: &mut [Track],
    work: &mut Work,
) -> Result<()> {
    machine.run(&engine.model, tracks, engine.may_screen(TOP_K), &|| false)?;
    let (top, mut best) = (Adjustments::top(TOP_K), Vec::new());
    for row in 0..tracks.iter().map(|track| track.wanted).sum() {
        machine.head.best(
            row,
            &engine.model.weights.head,
            &mut machine.crew,
            &top,
            work,
            &mut best,
        )?;
    }
    tracks.iter().for_each(|track| work.add(&track.work));
    Ok(())
}
