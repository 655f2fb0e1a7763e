//! The output head: from final hidden states to the best next tokens.
//!
//! A large head is more bytes than the rest of a ternary model, yet sampling needs only its top few
//! logits. So a 4-bit screen bounds every logit from above, and only the rows whose bound reaches
//! the top are computed from the real weights.

mod screen;
#[cfg(test)]
mod tests;

use trefoil_kernels::{Aligned, Input, LANES, Matrix, NotFinite};
use trefoil_load::{Weight, Weights};

use self::screen::Screen;
use crate::exec::Executor;
use crate::exec::counts::OpCounts;
use crate::exec::profile::Stage;
use crate::exec::tiles::small_tiles;
use crate::forward::batch::BatchEntry;
use crate::sample::Adjustments;
use crate::sample::select::{self, Candidate, best_of, keep_best};
use crate::{Error, Result};

/// A screen pays when no more than one token in this many is wanted.
const MIN_ROWS_PER_WANTED: usize = 32;

/// How many rows are rescored at first for each token that is wanted.
const SPARES_PER_WANTED: usize = 4;

/// Scores for the latest pass's wanted rows.
#[derive(Default)]
pub(crate) struct Head {
    screen: Option<Screen>,
    inputs: Vec<Input>,
    /// For each row, the logits or, if `screened`, upper bounds on them.
    scores: Aligned<f32>,
    /// The length of a row of `scores`.
    stride: usize,
    screened: bool,
}

fn not_finite(_: NotFinite) -> Error {
    Error::NotFinite { place: "the head".to_owned() }
}

fn check_finite(candidates: &[Candidate]) -> Result<()> {
    let finite = candidates.iter().all(|candidate| candidate.logit.is_finite());
    if finite { Ok(()) } else { Err(not_finite(NotFinite)) }
}

impl Head {
    /// The memory that the screen takes, if this head gets one.
    pub(crate) fn screen_bytes(weights: &Weights) -> Option<usize> {
        Screen::bytes_for(&weights.head)
    }

    /// Whether a screen would help to find the best `count` tokens.
    pub(crate) fn can_screen(weights: &Weights, count: usize) -> bool {
        count <= weights.head.rows() / MIN_ROWS_PER_WANTED
    }

    /// Builds the screen, unless it exists or would not pay.
    pub(crate) fn build_screen(
        &mut self,
        weights: &Weights,
        executor: &mut Executor,
    ) -> Result<()> {
        if self.screen.is_none()
            && let Some(bytes) = Self::screen_bytes(weights)
        {
            self.screen = Some(Screen::build(weights, bytes, executor)?);
        }
        Ok(())
    }

    /// Scores the states of the entries' wanted rows: with the screen, if allowed and built.
    pub(crate) fn score(
        &mut self,
        weights: &Weights,
        executor: &mut Executor,
        states: &[f32],
        entries: &mut [BatchEntry],
        may_screen: bool,
    ) -> Result<()> {
        let head = &weights.head;
        let count = states.len() / head.cols();
        if count == 0 {
            return Ok(());
        }
        if self.inputs.len() < count {
            self.inputs.resize_with(count, Input::default);
        }
        executor.prepare(states, None, &[head], &mut self.inputs[..count]).map_err(not_finite)?;

        let screen = self.screen.as_mut().filter(|_| may_screen);
        self.screened = screen.is_some();
        self.stride = if self.screened { head.rows().next_multiple_of(LANES) } else { head.rows() };
        let scores = self.scores.resize(count * self.stride);
        let kernel = match screen {
            Some(screen) => screen
                .bound(&self.inputs[..count], weights, executor, scores)
                .map_err(not_finite)?,
            None => {
                let (kernel, inputs) =
                    (*(executor.kernels.matrix)(head.layout()).product(count), &self.inputs);
                let shape = small_tiles(count, head.rows(), executor.pool.threads());
                executor.pool.tiles(scores, head.rows(), shape, |mut tile, scratch| {
                    let logits = scratch.floats.resize(tile.rows().len() * tile.cols().len());
                    kernel.multiply(
                        &head.view(),
                        tile.cols(),
                        &inputs[tile.rows()],
                        logits,
                        &mut scratch.kernel,
                    );
                    for (row, logits) in tile.rows().zip(logits.chunks_exact(tile.cols().len())) {
                        tile.row_mut(row).copy_from_slice(logits);
                    }
                });
                if !scores.iter().fold(true, |finite, score| finite & score.is_finite()) {
                    return Err(not_finite(NotFinite));
                }
                kernel.id
            }
        };
        for BatchEntry { logit_rows: wanted, counts: work, .. } in
            entries.iter_mut().filter(|entry| entry.logit_rows > 0)
        {
            work.scored_passes += 1;
            work.count(kernel, *wanted * head.rows() * head.cols());
            *if self.screened { &mut work.head_screened } else { &mut work.head_full } +=
                (*wanted * head.rows()) as u64;
        }
        executor.profile.charge(Stage::Head);
        Ok(())
    }

    /// A row's logits, after [`Self::score`] without the screen.
    pub(crate) fn logits(&self, row: usize) -> &[f32] {
        assert!(!self.screened);
        &self.scores[row * self.stride..][..self.stride]
    }

    /// Hands over every row's logits, and keeps the given buffer for the next pass.
    pub(crate) fn swap_logits(&mut self, logits: &mut Aligned<f32>) {
        assert!(!self.screened);
        std::mem::swap(&mut self.scores, logits);
    }

    /// Replaces `best` with a row's best tokens after the adjustments, best first.
    pub(crate) fn best(
        &self,
        row: usize,
        head: &Weight,
        executor: &mut Executor,
        adjustments: &Adjustments,
        work: &mut OpCounts,
        best: &mut Vec<Candidate>,
    ) -> Result<()> {
        let (scores, count) = (&self.scores[row * self.stride..][..head.rows()], adjustments.count);
        // Adjusted tokens are few, so they are all candidates, whatever their scores.
        let plain = |id| adjustments.allows(id) && !adjustments.changes(id);
        // Bounds rank tokens only roughly, so some spares bring the first cut close to the last.
        let first_cut = if self.screened { SPARES_PER_WANTED * count + LANES } else { count };
        best_of(scores, first_cut, plain, best);
        let last_bound = best.last().copied().filter(|_| best.len() == first_cut);
        best.extend(adjustments.changed().map(|id| Candidate { id, logit: scores[id as usize] }));
        if self.screened {
            self.rescore(row, head, executor, work, best)?;
        }
        adjustments.apply(best);
        check_finite(best)?;
        keep_best(best, count);

        if self.screened
            && let Some(last_bound) = last_bound
        {
            // Any other token could still displace the last of these if its bound reaches that far.
            select::scan(scores, best[count - 1].logit, |other, _| {
                if Candidate::order(&last_bound, &other).is_lt() && plain(other.id) {
                    best.push(other);
                }
            });
            self.rescore(row, head, executor, work, &mut best[count..])?;
            keep_best(best, count);
        }
        executor.profile.charge(Stage::Pick);
        Ok(())
    }

    /// Replaces the candidates' bounds with their true logits.
    fn rescore(
        &self,
        row: usize,
        head: &Weight,
        executor: &mut Executor,
        work: &mut OpCounts,
        candidates: &mut [Candidate],
    ) -> Result<()> {
        let Some(row_bytes) = head.row_bytes().filter(|_| !candidates.is_empty()) else {
            return Ok(());
        };
        let kernel = (executor.kernels.matrix)(head.layout()).gemv;
        executor.pool.chunks(candidates, LANES, |_, candidates, scratch| {
            let gathered = scratch.bytes.resize(candidates.len() * row_bytes);
            for (candidate, to) in candidates.iter().zip(gathered.chunks_exact_mut(row_bytes)) {
                to.copy_from_slice(&head.data()[candidate.id as usize * row_bytes..][..row_bytes]);
            }
            let rows =
                Matrix::new(head.layout(), candidates.len(), head.cols(), head.scale(), &*gathered)
                    .expect("some rows of a matrix are a matrix");
            let logits = scratch.floats.resize(candidates.len());
            kernel.multiply(
                &rows,
                0..candidates.len(),
                &self.inputs[row..=row],
                logits,
                &mut scratch.kernel,
            );
            candidates
                .iter_mut()
                .zip(logits)
                .for_each(|(candidate, logit)| candidate.logit = *logit);
        });
        work.count(kernel.id, candidates.len() * head.cols());
        work.rescorings += 1;
        work.head_rescored += candidates.len() as u64;
        check_finite(candidates)
    }
}
