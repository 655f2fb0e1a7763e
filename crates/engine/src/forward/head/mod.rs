//! The output head: from final hidden states to the best next tokens.
//!
//! A large head is more bytes than the rest of a ternary model, yet sampling needs only its top few
//! logits. So a 4-bit screen bounds every logit from above, and only the rows whose bound reaches
//! the top are computed from the real weights.

mod screen;

use trefoil_kernels::{Input, KernelId, Kernels, LANES, Matrix, NotFinite};
use trefoil_model::{ModelSpec, Weight, Weights};

pub(crate) use self::screen::Screen;
use super::batch::BatchEntry;
use super::norm::quantize;
use crate::exec::counts::OpCounts;
use crate::exec::profile::Stage;
use crate::exec::scratch::first_of;
use crate::exec::{Executor, Pool};
use crate::sample::Adjustments;
use crate::sample::select::{self, Candidate, best_of, keep_best};
use crate::types::{Error, Result};

/// How many rows are rescored at first for each token that is wanted.
const SPARES_PER_WANTED: usize = 4;

fn not_finite(_: NotFinite) -> Error {
    Error::NotFinite { place: "the head".to_owned() }
}

fn check_finite(candidates: &[Candidate]) -> Result<()> {
    let finite = candidates.iter().all(|candidate| candidate.logit.is_finite());
    if finite { Ok(()) } else { Err(not_finite(NotFinite)) }
}

/// Scores every token for each logit row of the latest pass: with bounds, if given a screen.
pub(crate) fn score(
    spec: &ModelSpec,
    weights: &Weights,
    screen: Option<&Screen>,
    executor: &mut Executor,
    entries: &mut [BatchEntry],
) -> Result<()> {
    let Executor { kernels, pool, profile, buffers, scores } = executor;
    let head = weights.head();
    let states = buffers.hidden_states();
    let count = states.len() / head.cols();
    if count == 0 {
        return Ok(());
    }
    let inputs = first_of(&mut scores.inputs, count);
    let format = std::iter::once(head.input_format());
    quantize(kernels, pool, states, None, spec.head_rotation(), format, inputs)
        .map_err(not_finite)?;

    scores.screened = screen.is_some();
    scores.stride = if scores.screened { head.rows().next_multiple_of(LANES) } else { head.rows() };
    let out = scores.values.resize(count * scores.stride);
    let kernel = match screen {
        Some(screen) => {
            screen.bound(kernels, pool, head.input_format(), inputs, &mut scores.probes, out)
        }
        None => all_logits(kernels, pool, head, inputs, out),
    };
    let kernel = kernel.map_err(not_finite)?;

    for entry in entries.iter_mut().filter(|entry| entry.logit_rows > 0) {
        entry.counts.count_head(
            kernel,
            entry.logit_rows * head.rows(),
            head.cols(),
            scores.screened,
        );
    }
    profile.charge(Stage::Head);
    Ok(())
}

fn all_logits(
    kernels: &Kernels,
    pool: &mut Pool,
    head: &Weight,
    inputs: &[Input],
    out: &mut [f32],
) -> Result<KernelId, NotFinite> {
    let plan = kernels.for_matrix(head).plan(inputs.len(), head.rows(), pool.threads());
    pool.tiles(out, head.rows(), [plan.tile.tokens, plan.tile.rows], |mut tile, scratch| {
        let logits = scratch.floats.resize(tile.rows().len() * tile.cols().len());
        let inputs = &inputs[tile.rows()];
        plan.kernel.multiply(&head.view(), tile.cols(), inputs, logits, &mut scratch.kernel);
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
    head: &Weight,
    executor: &mut Executor,
    row: usize,
    adjustments: &Adjustments,
    counts: &mut OpCounts,
    best: &mut Vec<Candidate>,
) -> Result<()> {
    let Executor { kernels, pool, profile, scores, .. } = executor;
    let screened = scores.screened;
    let input = &scores.inputs[row..=row];
    let scores = &scores.values[row * scores.stride..][..head.rows()];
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

    if screened && let Some(last_bound) = last_bound {
        // Any other token could still displace the last of these if its bound reaches that far.
        select::scan(scores, best[count - 1].logit, |other, _| {
            if Candidate::order(&last_bound, &other).is_lt() && plain(other.id) {
                best.push(other);
            }
        });
        rescore(kernels, pool, head, input, counts, &mut best[count..])?;
        keep_best(best, count);
    }
    profile.charge(Stage::Pick);
    Ok(())
}

/// Replaces the candidates' bounds with their true logits.
fn rescore(
    kernels: &Kernels,
    pool: &mut Pool,
    head: &Weight,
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
        for (candidate, logit) in candidates.iter_mut().zip(logits) {
            candidate.logit = *logit;
        }
    });
    counts.count_rescoring(kernel.id, candidates.len(), head.cols());
    check_finite(candidates)
}
