//! The output head: from final hidden states to the best next tokens.
//!
//! A large head is more bytes than the rest of a ternary model, yet sampling needs only its top few
//! logits. So a 4-bit screen bounds every logit from above, and only the rows whose bound reaches
//! the top are computed from the real weights.

mod screen;

use std::iter::repeat_n;
use std::slice;

use trefoil_kernels::{Input, KernelId, Kernels, LANES, Matrix, NotFinite};
use trefoil_model::{Hadamard, ModelSpec, Weight};

pub(crate) use self::screen::Screen;
use super::batch::BatchEntry;
use super::norm::quantize;
use crate::exec::counts::OpCounts;
use crate::exec::profile::Stage;
use crate::exec::scratch::first_of;
use crate::exec::{Executor, Pool, Results};
use crate::sample::Adjustments;
use crate::sample::select::{self, Candidate, best_of, keep_best};
use crate::types::{Error, Result};

/// How many rows are rescored at first for each token that is wanted.
const SPARES_PER_WANTED: usize = 4;

/// A model's head, with its screen once that is built.
#[derive(Clone, Copy)]
pub(crate) struct Head<'a> {
    weight: &'a Weight,
    rotation: Option<&'a Hadamard>,
    /// [`ModelSpec::logit_cap`]. The screen bounds the logits as they are before that.
    cap: Option<f32>,
    screen: Option<&'a Screen>,
}

impl<'a> Head<'a> {
    pub(crate) fn new(spec: &'a ModelSpec, weight: &'a Weight, screen: Option<&'a Screen>) -> Self {
        Self { weight, rotation: spec.head_rotation(), cap: spec.logit_cap, screen }
    }

    /// The same head with another screen, or none.
    pub(crate) fn with_screen(self, screen: Option<&'a Screen>) -> Self {
        Self { screen, ..self }
    }

    /// No token whose bound is below this can reach `logit`.
    fn floor_for(&self, logit: f32) -> f32 {
        /// Twice the error of the kernel's tanh.
        const MARGIN: f32 = 2e-6;
        let Some(cap) = self.cap else { return logit };
        cap * libm::atanhf((logit / cap - MARGIN).clamp(-1.0, 1.0 - MARGIN))
    }
}

fn not_finite(_: NotFinite) -> Error {
    Error::NotFinite { place: "the head".to_owned() }
}

fn check_finite(candidates: &[Candidate]) -> Result<()> {
    let finite = candidates.iter().all(|candidate| candidate.logit.is_finite());
    if finite { Ok(()) } else { Err(not_finite(NotFinite)) }
}

/// Scores every token for each logit row of the latest pass: with bounds, if given a screen that
/// its entry may use.
pub(crate) fn score(
    Head { weight: head, rotation, cap, screen }: Head,
    executor: &mut Executor,
    entries: &mut [BatchEntry],
) -> Result<()> {
    let Executor { kernels, pool, profile, buffers, scores } = executor;
    let states = buffers.hidden_states();
    let count = states.len() / head.cols();
    if count == 0 {
        return Ok(());
    }
    let inputs = first_of(&mut scores.inputs, count);
    let format = std::iter::once(head.input_format());
    quantize(kernels, pool, states, [None; 2], rotation, format, inputs).map_err(not_finite)?;

    let is_screened = |entry: &BatchEntry| screen.is_some() && entry.may_screen;
    let rows = entries.iter().flat_map(|entry| repeat_n(is_screened(entry), entry.logit_rows));
    scores.screened = screened_first(rows, inputs, &mut scores.places);
    let (screened, exact) = inputs.split_at(scores.screened);
    let mut count = |kernel, screened| {
        let own = |entry: &&mut BatchEntry| entry.logit_rows > 0 && is_screened(entry) == screened;
        for entry in entries.iter_mut().filter(own) {
            entry.counts.count_head(kernel, entry.logit_rows * head.rows(), head.cols(), screened);
        }
    };
    if let Some(screen) = screen.filter(|_| !screened.is_empty()) {
        let out = scores.bounds.resize(screened.len() * head.rows().next_multiple_of(LANES));
        let format = head.input_format();
        let kernel = screen.bound(kernels, pool, format, screened, &mut scores.probes, out);
        count(kernel.map_err(not_finite)?, true);
    }
    if !exact.is_empty() {
        let out = scores.logits.resize(exact.len() * head.rows());
        count(all_logits(kernels, pool, head, cap, exact, out).map_err(not_finite)?, false);
    }
    profile.charge(Stage::Head);
    Ok(())
}

/// Moves the inputs of the screened rows to the front, notes where each went, and counts those.
fn screened_first(
    is_screened: impl Iterator<Item = bool> + Clone,
    inputs: &mut [Input],
    places: &mut Vec<usize>,
) -> usize {
    let count = is_screened.clone().filter(|&is_screened| is_screened).count();
    let mut moved = 0;
    places.clear();
    for (row, is_screened) in is_screened.enumerate() {
        if is_screened {
            inputs[moved..=row].rotate_right(1);
            places.push(moved);
            moved += 1;
        } else {
            places.push(count + row - moved);
        }
    }
    count
}

fn all_logits(
    kernels: &Kernels,
    pool: &mut Pool,
    head: &Weight,
    cap: Option<f32>,
    inputs: &[Input],
    out: &mut [f32],
) -> Result<KernelId, NotFinite> {
    let plan = kernels.for_matrix(head).plan(inputs.len(), head.rows(), pool.threads());
    pool.tiles(out, head.rows(), [plan.tile.tokens, plan.tile.rows], |mut tile, scratch| {
        let logits = scratch.floats.resize(tile.rows().len() * tile.cols().len());
        let inputs = &inputs[tile.rows()];
        plan.kernel.multiply(&head.view(), tile.cols(), inputs, logits, &mut scratch.kernel);
        if let Some(cap) = cap {
            (kernels.soft_cap)(logits, cap);
        }
        for (row, logits) in tile.rows().zip(logits.chunks_exact(tile.cols().len())) {
            tile.row_mut(row).copy_from_slice(logits);
        }
    });
    // Unlike `all`, a fold never stops early, and so compiles to vector code.
    let finite = out.iter().fold(true, |finite, logit| finite & logit.is_finite());
    if finite { Ok(plan.kernel.id) } else { Err(NotFinite) }
}

/// Replaces `best` with a scored row's best tokens after the adjustments, best first.
pub(crate) fn best(
    head: Head,
    Results { kernels, scores, .. }: Results,
    pool: &mut Pool,
    row: usize,
    adjustments: &Adjustments,
    counts: &mut OpCounts,
    best: &mut Vec<Candidate>,
) -> Result<()> {
    let screened = scores.is_screened(row);
    let place = scores.places[row];
    let input = slice::from_ref(&scores.inputs[place]);
    let probes = &scores.probes.each;
    let scores = scores.of(row, head.weight.rows());
    let count = adjustments.count;

    // Adjusted tokens are few, so they are all candidates, whatever their scores.
    let plain = |id| adjustments.allows(id) && !adjustments.changes(id);
    // Bounds rank tokens only roughly, so some spares bring the first cut close to the last.
    let first_cut = if screened { SPARES_PER_WANTED * count + LANES } else { count };
    best_of(scores, first_cut, plain, best);
    let last_bound = best.last().copied().filter(|_| best.len() == first_cut);
    best.extend(adjustments.changed().map(|id| Candidate { id, logit: scores[id as usize] }));
    if screened {
        rescore(kernels, pool, head, input, counts, best)?;
    }
    adjustments.apply(best);
    check_finite(best)?;
    keep_best(best, count);

    if let Some(screen) = head.screen.filter(|_| screened)
        && let Some(last_bound) = last_bound
    {
        // Any other token could still displace the last of these if its bound reaches that far.
        let floor = head.floor_for(best[count - 1].logit);
        select::scan(scores, floor, |other, _| {
            if Candidate::order(&last_bound, &other).is_lt() && plain(other.id) {
                best.push(other);
            }
        });
        screen.refine(kernels, pool, &probes[place], &mut best[count..]);
        counts.count_refining(kernels.refine.id, best.len() - count, head.weight.cols());
        best.extract_if(count.., |candidate| candidate.logit < floor).for_each(drop);
        rescore(kernels, pool, head, input, counts, &mut best[count..])?;
        keep_best(best, count);
    }
    Ok(())
}

/// Replaces the candidates' bounds with their true logits.
fn rescore(
    kernels: &Kernels,
    pool: &mut Pool,
    Head { weight: head, cap, .. }: Head,
    input: &[Input],
    counts: &mut OpCounts,
    candidates: &mut [Candidate],
) -> Result<()> {
    let Some(row_bytes) = head.row_bytes().filter(|_| !candidates.is_empty()) else {
        return Ok(());
    };
    let kernel = kernels.for_matrix(head).gemv;
    pool.chunks(candidates, LANES, |_, candidates, scratch| {
        let gathered = scratch.bytes.resize(candidates.len() * row_bytes);
        for (candidate, to) in candidates.iter().zip(gathered.chunks_exact_mut(row_bytes)) {
            to.copy_from_slice(&head.data()[candidate.id as usize * row_bytes..][..row_bytes]);
        }
        let rows =
            Matrix::new(head.layout(), candidates.len(), head.cols(), head.scale(), &*gathered)
                .and_then(|rows| rows.with_input_format(head.input_format()))
                .expect("some rows of a matrix are a matrix");
        let logits = scratch.floats.resize(candidates.len());
        kernel.multiply(&rows, 0..candidates.len(), input, logits, &mut scratch.kernel);
        if let Some(cap) = cap {
            (kernels.soft_cap)(logits, cap);
        }
        for (candidate, logit) in candidates.iter_mut().zip(logits) {
            candidate.logit = *logit;
        }
    });
    counts.count_rescoring(kernel.id, candidates.len(), head.cols());
    check_finite(candidates)
}
