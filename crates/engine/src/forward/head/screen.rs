//! The 4-bit copy of the head, which `trefoil_kernels::screen` describes.

use memmap2::MmapMut;
use trefoil_kernels::screen::{self, Probe, Rotation};
use trefoil_kernels::{Input, InputFormat, KernelId, Kernels, LANES, NotFinite, Scratch};
use trefoil_model::{ModelSpec, Weight, Weights};

use crate::exec::scratch::{Probes, first_of};
use crate::exec::{Executor, Pool, memory};
use crate::sample::select::Candidate;
use crate::types::Result;

/// The rows that the mean is estimated from. Any vector would be correct; a close one is tight.
const MEAN_SAMPLE: usize = 1024;
/// Under this many rows, rescoring would cost what the screen saves.
const MIN_ROWS: usize = 2048;
/// A head that is stored in fewer bits a weight is as cheap to read as its screen.
const MIN_BITS: usize = 6;
/// A screen pays when no more than one token in this many is wanted.
const MIN_ROWS_PER_WANTED: usize = 32;
/// The rows in a tile of the second stage: enough to prefetch well ahead.
const REFINED_TOGETHER: usize = 128;

/// The bytes of a vector, of which panels are made.
const VECTOR: usize = 4 * LANES;

/// With the final norm's gains g, a logit is `mean·state + ((row - mean) × g)·(state / g)`.
/// The screen estimates the second term, whose input no longer has the gains' huge values.
pub(crate) struct Screen {
    rotation: Rotation,
    mean: Vec<f32>,
    /// g: all ones, for a model whose state is the more even with its gains, or is rotated.
    gains: Vec<f32>,
    panels: MmapMut,
    records: MmapMut,
}

impl Screen {
    /// The memory that this head's screen takes, if it is worth having one.
    pub(crate) fn bytes_for(head: &Weight) -> Option<usize> {
        let pays = head.rows() >= MIN_ROWS && head.row_bytes()? * 8 >= MIN_BITS * head.cols();
        pays.then(|| sizes(head, &Rotation::new(head.cols())).iter().sum())
    }

    /// Whether a screen would help to find the best `count` tokens.
    pub(crate) fn helps(head: &Weight, count: usize) -> bool {
        count <= head.rows() / MIN_ROWS_PER_WANTED
    }

    /// `None` if this head is not worth a screen.
    pub(crate) fn build(
        spec: &ModelSpec,
        weights: &Weights,
        executor: &mut Executor,
    ) -> Result<Option<Self>> {
        let Executor { kernels, pool, .. } = executor;
        let head = weights.head();
        if Self::bytes_for(head).is_none() {
            return Ok(None);
        }
        let cols = head.cols();
        let rotation = Rotation::new(cols);
        let expand = kernels.for_matrix(head).expand;
        let mean = mean_row(kernels, head);
        let is_even = spec.final_gains_even_out || spec.head_rotation().is_some();
        let gains =
            weights.final_norm.clone().filter(|_| !is_even).unwrap_or_else(|| vec![1.0; cols]);

        let [panel_bytes, record_bytes] = sizes(head, &rotation);
        let mut panels = memory::fresh(panel_bytes)?;
        let mut records = memory::fresh(record_bytes)?;
        let each_panel = panels.as_chunks_mut().0.chunks_mut(rotation.panel_len());
        let mut parts: Vec<_> =
            each_panel.zip(records.chunks_mut(LANES * rotation.record_len())).collect();
        pool.chunks(&mut parts, 1, |index, part, scratch| {
            let (panel, records) = &mut part[0];
            let rows = index * LANES..head.rows().min((index + 1) * LANES);
            let len = rotation.rotated_len();
            let (stored, centred) =
                scratch.floats.resize(2 * LANES * len).split_at_mut(LANES * len);
            let stored = &mut stored[..rows.len() * cols];
            expand(&head.view(), rows, stored, &mut scratch.kernel);
            // Lanes past the last row repeat earlier ones, and are never read.
            let stored = stored.chunks_exact(cols).cycle();
            for (centred, stored) in centred.chunks_exact_mut(len).zip(stored) {
                let terms = stored.iter().zip(&mean).zip(&gains);
                for (centred, ((weight, mean), gain)) in centred.iter_mut().zip(terms) {
                    *centred = (weight - mean) * gain;
                }
                centred[cols..].fill(0.0);
            }
            (kernels.build_screen)(&rotation, centred, panel, records, &mut scratch.kernel);
        });
        Ok(Some(Self { rotation, mean, gains, panels, records }))
    }

    /// Writes an upper bound on every logit of every input, in rows padded to whole vectors.
    pub(super) fn bound(
        &self,
        kernels: &Kernels,
        pool: &mut Pool,
        format: InputFormat,
        inputs: &[Input],
        probes: &mut Probes,
        out: &mut [f32],
    ) -> Result<KernelId, NotFinite> {
        self.make_probes(kernels, format, inputs, probes)?;
        let panel_len = self.rotation.panel_len();
        let width = out.len() / inputs.len();
        let shape = screen::tiles(inputs.len(), width, pool.threads());
        pool.tiles(out, width, [shape.tokens, shape.rows], |mut tile, scratch| {
            let first = tile.cols().start / LANES;
            let count = tile.cols().len() / LANES;
            let panels = &self.panels.as_chunks().0[first * panel_len..][..count * panel_len];
            let bounds = scratch.columns.resize(tile.rows().len() * count);
            (kernels.screen.run)(&self.rotation, panels, &probes.each[tile.rows()], bounds);
            for (row, bounds) in tile.rows().zip(bounds.chunks_exact(count)) {
                tile.row_mut(row).copy_from_slice(bounds.as_flattened());
            }
        });
        Ok(kernels.screen.id)
    }

    /// Tightens the candidates' bounds, which are those that [`Self::bound`] wrote for this probe.
    pub(super) fn refine(
        &self,
        kernels: &Kernels,
        pool: &mut Pool,
        probe: &Probe,
        candidates: &mut [Candidate],
    ) {
        pool.chunks(candidates, REFINED_TOGETHER, |_, candidates, scratch| {
            let rows = scratch.indices.resize(candidates.len());
            let bounds = scratch.floats.resize(candidates.len());
            for (index, candidate) in candidates.iter().enumerate() {
                rows[index] = candidate.id;
                bounds[index] = candidate.logit;
            }
            (kernels.refine.run)(&self.rotation, &self.records, rows, probe, bounds);
            for (candidate, bound) in candidates.iter_mut().zip(bounds) {
                candidate.logit = *bound;
            }
        });
    }

    /// Makes the rows from `first` on look like the mean row.
    #[cfg(test)]
    pub(crate) fn erase_after(&mut self, first: usize) {
        self.panels[first / LANES * self.rotation.panel_len() * VECTOR..].fill(0);
    }

    /// Rotates and quantizes each hidden state, as the head's own kernel sees it.
    fn make_probes(
        &self,
        kernels: &Kernels,
        format: InputFormat,
        inputs: &[Input],
        probes: &mut Probes,
    ) -> Result<(), NotFinite> {
        let gains = &self.gains;
        let len = self.rotation.rotated_len();
        let rotated = probes.rotated.resize(LANES * len);
        let each = first_of(&mut probes.each, inputs.len());
        // The rotation takes a vector in each lane.
        for (inputs, each) in inputs.chunks(LANES).zip(each.chunks_mut(LANES)) {
            rotated.fill(0.0);
            let rows = rotated.chunks_exact_mut(len);
            for ((input, row), probe) in inputs.iter().zip(rows).zip(&mut *each) {
                input.read(format, &mut row[..gains.len()]);
                probe.offset = dot(row, &self.mean) as f32;
                for (value, &gain) in row.iter_mut().zip(gains) {
                    *value = if gain == 0.0 { 0.0 } else { *value / gain };
                }
            }
            (kernels.rotate)(&self.rotation, rotated, &mut probes.kernel);
            for (row, probe) in rotated.chunks_exact(len).zip(each) {
                probe.length = dot(row, row).sqrt() as f32;
                (kernels.prepare)(row, InputFormat::Int8, &mut probe.input)?;
            }
        }
        Ok(())
    }
}

/// The bytes of the panels, and of the records.
fn sizes(head: &Weight, rotation: &Rotation) -> [usize; 2] {
    let panels = head.rows().div_ceil(LANES);
    [panels * rotation.panel_len() * VECTOR, panels * LANES * rotation.record_len()]
}

/// The mean of some evenly spaced rows.
fn mean_row(kernels: &Kernels, head: &Weight) -> Vec<f32> {
    let expand = kernels.for_matrix(head).expand;
    let mut mean = vec![0.0; head.cols()];
    let mut row = vec![0.0; head.cols()];
    let mut scratch = Scratch::default();
    for sample in 0..MEAN_SAMPLE {
        let index = sample * head.rows() / MEAN_SAMPLE;
        expand(&head.view(), index..index + 1, &mut row, &mut scratch);
        for (mean, weight) in mean.iter_mut().zip(&row) {
            *mean += weight / MEAN_SAMPLE as f32;
        }
    }
    mean
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
