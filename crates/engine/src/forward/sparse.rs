//! Skipping the exact zeros that squared ReLU leaves, for one token on I2_S weights.
//!
//! Half of the gates are not positive, so their rows of `up` need no reading. After rounding, most
//! of `down`'s inputs are zero, and a copy that is stored by columns lets their weights go unread.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;
use trefoil_kernels::i2s::{RUN, columns};
use trefoil_kernels::{Activation, Aligned, KernelId, LANES, Layout};
use trefoil_model::{Ffn, LayerWeights, Linear, ModelSpec, Role, Weights};

use super::pass::Pass;
use crate::exec::profile::Stage;
use crate::exec::{Pool, memory};
use crate::types::Result;

/// The bytes of a vector, of which a copy is made.
const VECTOR: usize = 4 * LANES;
/// A thread's share of the columns is cut in two, so that a quicker thread can take some over.
const PARTS_PER_THREAD: usize = 2;
/// Each part leaves a row of sums, which must stay small beside the weights that it reads.
const MIN_PART_COLUMNS: usize = 256;

/// One layer's copy.
pub(super) type Columns = [[u8; VECTOR]];

/// Each layer's `down`, stored by columns.
pub(crate) struct DownColumns(Vec<MmapMut>);

impl DownColumns {
    /// The memory that the copies take, if this model has zeros to skip.
    pub(crate) fn bytes_for(spec: &ModelSpec, weights: &Weights) -> Option<usize> {
        let is_plain = |linear: &Linear| {
            linear.weight.layout() == Layout::I2s && linear.bias.is_none() && !linear.is_rotated
        };
        let is_unscaled = spec.residual_scale == 1.0;
        let layers = spec.layers.iter().zip(&weights.layers).map(|(spec, layer)| {
            let Ffn::Gated(ffn) = &spec.ffn else { return None };
            let suits = ffn.activation == Activation::SquaredRelu
                && is_unscaled
                && layer.norm(Role::PostFfnNorm).is_none()
                && [Role::Gate, Role::Up, Role::Down].iter().all(|&role| is_plain(&layer[role]));
            suits.then(|| copy_bytes(layer))
        });
        layers.sum()
    }

    /// Copies the matrices of a model that [`Self::bytes_for`] accepts.
    pub(crate) fn build(weights: &Weights, pool: &mut Pool) -> Result<Self> {
        let copy = |layer: &LayerWeights| {
            let down = layer[Role::Down].weight.view();
            let mut copy = memory::fresh(copy_bytes(layer))?;
            pool.chunks(copy.as_chunks_mut().0, RUN * columns::bands(&down), |run, copy, _| {
                columns::copy_run(&down, run, copy);
            });
            Ok(copy)
        };
        weights.layers.iter().map(copy).collect::<Result<_>>().map(Self)
    }

    pub(super) fn layer(&self, index: usize) -> &Columns {
        self.0[index].as_chunks().0
    }
}

fn copy_bytes(layer: &LayerWeights) -> usize {
    columns::copy_len(&layer[Role::Down].weight.view()) * VECTOR
}

impl Pass<'_> {
    /// Writes `relu(gate)² × up` for the one row of the batch.
    pub(super) fn project_open_gates(
        &mut self,
        gate: &Linear,
        up: &Linear,
        out: &mut Aligned<f32>,
    ) {
        let Self { kernels, .. } = *self;
        let gate = gate.weight.view();
        let up = up.weight.view();
        let input = &self.inputs[..1];
        let plan = kernels.for_matrix(&gate).plan(1, gate.rows(), self.pool.threads());
        let read = AtomicUsize::new(0);
        self.pool.chunks(out.resize(gate.rows()), plan.tile.rows, |tile, out, scratch| {
            let first = tile * plan.tile.rows;
            let (gates, ups) = scratch.floats.resize(2 * out.len()).split_at_mut(out.len());
            let rows = first..first + out.len();
            plan.kernel.multiply(&gate, rows, input, gates, &mut scratch.kernel);

            let open = scratch.indices.resize(out.len());
            let mut count = 0;
            for (row, &gate) in (first as u32..).zip(&*gates) {
                open[count] = row;
                count += usize::from(gate > 0.0);
            }
            (kernels.some_rows.run)(&up, &open[..count], &input[0], out);
            // Only an `up` that overflowed could tell a closed gate's product from zero.
            ups.fill(0.0);
            open[..count].iter().zip(&*out).for_each(|(&row, &up)| ups[row as usize - first] = up);
            (kernels.gate)(Activation::SquaredRelu, gates, ups, out);
            read.fetch_add(count, Relaxed);
        });
        self.count(plan.kernel.id, |_| gate.rows() * gate.cols());
        self.count_sparse(kernels.some_rows.id, read.into_inner(), up.rows(), up.cols());
    }

    /// Adds `down` of the one row of the batch to `out`, from its `copy`. Threads share out the
    /// columns, which changes no bit, since their sums are integers.
    pub(super) fn project_columns_and_add(
        &mut self,
        down: &Linear,
        copy: &Columns,
        out: &mut [f32],
    ) {
        let Self { kernels, .. } = *self;
        let down = down.weight.view();
        let input = &self.inputs[0];
        let bands = columns::bands(&down);
        let len =
            down.cols().div_ceil(PARTS_PER_THREAD * self.pool.threads()).max(MIN_PART_COLUMNS);
        let parts = self.partials.resize(down.cols().div_ceil(len) * bands * LANES);
        let parts: &mut [columns::Sums] = bytemuck::cast_slice_mut(parts);
        let read = AtomicUsize::new(0);
        self.pool.chunks(parts, bands, |part, sums, scratch| {
            let cols = part * len..down.cols().min((part + 1) * len);
            let live = (kernels.live_columns.run)(copy, cols, input, sums, &mut scratch.kernel);
            read.fetch_add(live, Relaxed);
        });
        self.pool.chunks(out, columns::BAND, |band, out, _| {
            let mut total = [0; columns::BAND];
            for sums in parts[band..].iter().step_by(bands) {
                total.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
            }
            out.iter_mut()
                .zip(total)
                .for_each(|(out, sum)| *out += columns::output(&down, input, sum));
        });
        self.count_sparse(kernels.live_columns.id, read.into_inner(), down.cols(), down.rows());
    }

    /// Counts a call that read only some of a matrix's rows, or columns, each `len` long.
    fn count_sparse(&mut self, kernel: KernelId, read: usize, all: usize, len: usize) {
        let counts = &mut self.entries[self.rows[0].entry].counts;
        counts.count_sparse(kernel, read * len, (all - read) * len);
        self.profile.charge(Stage::Project);
    }
}
