//! The 4-bit copy of the head, which `trefoil_kernels::screen` describes.

use memmap2::MmapMut;
use trefoil_kernels::screen::{Probe, Rotation};
use trefoil_kernels::{Input, InputFormat, KernelId, LANES, NotFinite, Scratch};
use trefoil_load::{Weight, Weights};

use crate::Result;
use crate::exec::Executor;
use crate::exec::memory;
use crate::exec::tiles::small_tiles;

/// The rows that the mean is estimated from. Any vector would be correct; a close one is tight.
const MEAN_SAMPLE: usize = 1024;
/// Under this many rows, rescoring would cost what the screen saves.
const MIN_ROWS: usize = 2048;
/// A head that is stored in fewer bits a weight is as cheap to read as its screen.
const MIN_BITS: usize = 6;

/// The bytes of a vector, of which panels are made.
const VECTOR: usize = 4 * LANES;

/// With the final norm's gains g, a logit is `mean·state + ((row - mean) × g)·(state / g)`.
/// The screen estimates the second term, whose input no longer has the gains' huge values.
pub(super) struct Screen {
    rotation: Rotation,
    mean: Vec<f32>,
    panels: MmapMut,
    probes: Vec<Probe>,
    rotated: Vec<f32>,
    scratch: Scratch,
}

impl Screen {
    /// The memory that this head's screen takes, if it is worth having one.
    pub(super) fn bytes_for(head: &Weight) -> Option<usize> {
        let pays = head.rows() >= MIN_ROWS && head.row_bytes()? * 8 >= MIN_BITS * head.cols();
        pays.then(|| head.rows().div_ceil(LANES) * Rotation::new(head.cols()).panel_len() * VECTOR)
    }

    pub(super) fn build(weights: &Weights, bytes: usize, executor: &mut Executor) -> Result<Self> {
        let (head, gains, kernels) = (&weights.head, &weights.final_norm, &executor.kernels);
        let (rotation, cols) = (Rotation::new(head.cols()), head.cols());
        let expand = (kernels.matrix)(head.layout()).expand;

        let (mut mean, mut row, mut scratch) =
            (vec![0.0; cols], vec![0.0; cols], Scratch::default());
        for sample in 0..MEAN_SAMPLE {
            let index = sample * head.rows() / MEAN_SAMPLE;
            expand(&head.view(), index..index + 1, &mut row, &mut scratch);
            mean.iter_mut()
                .zip(&row)
                .for_each(|(mean, weight)| *mean += weight / MEAN_SAMPLE as f32);
        }

        let mut panels = memory::fresh(bytes)?;
        executor.pool.chunks(
            panels.as_chunks_mut().0,
            rotation.panel_len(),
            |index, panel, scratch| {
                let rows = index * LANES..head.rows().min((index + 1) * LANES);
                let len = rotation.rotated_len();
                let (stored, centred) =
                    scratch.floats.resize(2 * LANES * len).split_at_mut(LANES * len);
                let stored = &mut stored[..rows.len() * cols];
                expand(&head.view(), rows, stored, &mut scratch.kernel);
                // Lanes past the last row repeat earlier ones, and are never read.
                for (centred, stored) in
                    centred.chunks_exact_mut(len).zip(stored.chunks_exact(cols).cycle())
                {
                    for (((centred, weight), mean), gain) in
                        centred.iter_mut().zip(stored).zip(&mean).zip(gains)
                    {
                        *centred = (weight - mean) * gain;
                    }
                    centred[cols..].fill(0.0);
                }
                (kernels.build_screen)(&rotation, centred, panel, &mut scratch.kernel);
            },
        );
        let rotated = vec![0.0; LANES * rotation.rotated_len()];
        Ok(Self { rotation, mean, panels, probes: Vec::new(), rotated, scratch })
    }

    /// Writes an upper bound on every logit of every input, in rows padded to whole vectors.
    pub(super) fn bound(
        &mut self,
        inputs: &[Input],
        weights: &Weights,
        executor: &mut Executor,
        out: &mut [f32],
    ) -> Result<KernelId, NotFinite> {
        let count = inputs.len();
        self.aim(inputs, weights, executor)?;
        let (kernel, panel_len, width) =
            (executor.kernels.screen, self.rotation.panel_len(), out.len() / count);
        let (rotation, probes, panels) = (&self.rotation, &self.probes, self.panels.as_chunks().0);
        executor.pool.tiles(
            out,
            width,
            small_tiles(count, width, executor.pool.threads()),
            |mut tile, scratch| {
                let (first, len) = (tile.cols().start / LANES, tile.cols().len() / LANES);
                let bounds = scratch.partials.resize(tile.rows().len() * len);
                (kernel.run)(
                    rotation,
                    &panels[first * panel_len..][..len * panel_len],
                    &probes[tile.rows()],
                    bounds,
                );
                for (row, bounds) in tile.rows().zip(bounds.chunks_exact(len)) {
                    tile.row_mut(row).copy_from_slice(bounds.as_flattened());
                }
            },
        );
        Ok(kernel.id)
    }

    /// Makes the rows from `first` on look like the mean row.
    #[cfg(test)]
    pub(super) fn erase_after(&mut self, first: usize) {
        self.panels[first / LANES * self.rotation.panel_len() * VECTOR..].fill(0);
    }

    /// Makes a probe of each state, as the head's own kernel sees it.
    fn aim(
        &mut self,
        inputs: &[Input],
        weights: &Weights,
        executor: &Executor,
    ) -> Result<(), NotFinite> {
        let (gains, len) = (&weights.final_norm, self.rotation.rotated_len());
        if self.probes.len() < inputs.len() {
            self.probes.resize_with(inputs.len(), Probe::default);
        }
        for (inputs, probes) in inputs.chunks(LANES).zip(self.probes.chunks_mut(LANES)) {
            self.rotated.fill(0.0);
            for ((input, row), probe) in
                inputs.iter().zip(self.rotated.chunks_exact_mut(len)).zip(&mut *probes)
            {
                input.read(weights.head.layout().input_format(), &mut row[..gains.len()]);
                probe.offset = dot(row, &self.mean) as f32;
                for (value, &gain) in row.iter_mut().zip(gains) {
                    *value = if gain == 0.0 { 0.0 } else { *value / gain };
                }
            }
            (executor.kernels.rotate)(&self.rotation, &mut self.rotated, &mut self.scratch);
            for (row, probe) in self.rotated.chunks_exact(len).zip(probes).take(inputs.len()) {
                probe.length = dot(row, row).sqrt() as f32;
                (executor.kernels.prepare)(row, InputFormat::Int8, &mut probe.input)?;
            }
        }
        Ok(())
    }
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
