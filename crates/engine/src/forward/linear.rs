//! Projections of the input that `norm_and_quantize` prepared.
//!
//! A thread computes a tile into its own memory and, while that is still in its cache, does
//! whatever comes next on the way to the shared grid: a bias, the gate, the residual sum.

use std::ops::Range;

use trefoil_kernels::{Activation, Aligned, Input, Kernel, NotFinite, Product, Scratch};
use trefoil_model::Linear;
use trefoil_threads::Tile;

use super::pass::Pass;
use crate::exec::profile::Stage;
use crate::exec::scratch::ThreadScratch;

/// A projection with the kernel that serves it in this pass.
pub(super) struct Projection<'a, 'b> {
    pub(super) linear: &'a Linear,
    pub(super) kernel: Kernel<Product>,
    /// One for each row of the batch.
    pub(super) inputs: &'b [Input],
}

impl Projection<'_, '_> {
    /// Writes some of the projection's outputs, for each of the batch's `rows`.
    pub(super) fn run(
        &self,
        rows: Range<usize>,
        outputs: Range<usize>,
        out: &mut [f32],
        scratch: &mut Scratch,
    ) {
        let inputs = &self.inputs[rows];
        self.kernel.multiply(&self.linear.weight.view(), outputs.clone(), inputs, out, scratch);
        if let Some(bias) = &self.linear.bias {
            out.chunks_exact_mut(outputs.len()).for_each(|out| add(out, &bias[outputs.clone()]));
        }
    }
}

pub(super) fn add(to: &mut [f32], values: &[f32]) {
    to.iter_mut().zip(values).for_each(|(to, value)| *to += value);
}

impl Pass<'_> {
    /// Writes the projections side by side.
    pub(super) fn project<const N: usize>(
        &mut self,
        linears: [&Linear; N],
        out: &mut Aligned<f32>,
    ) {
        let width = linears.iter().map(|linear| linear.weight.rows()).sum();
        let out = out.resize(self.rows.len() * width);
        self.in_tiles(linears, out, width, |projections, tile, scratch| {
            // A tile may reach across from one projection's columns into the next one's.
            let mut start = 0;
            for projection in projections {
                let end = start + projection.linear.weight.rows();
                let cols = tile.cols().start.max(start)..tile.cols().end.min(end);
                if !cols.is_empty() {
                    let values = scratch.floats.resize(tile.rows().len() * cols.len());
                    let outputs = cols.start - start..cols.end - start;
                    projection.run(tile.rows(), outputs, values, &mut scratch.kernel);
                    let skip = cols.start - tile.cols().start;
                    for (row, values) in tile.rows().zip(values.chunks_exact(cols.len())) {
                        tile.row_mut(row)[skip..][..cols.len()].copy_from_slice(values);
                    }
                }
                start = end;
            }
        });
    }

    /// Adds the projection to `out`, after a norm if there is one, or else the model's scale.
    pub(super) fn project_and_add(
        &mut self,
        linear: &Linear,
        post_norm: Option<&[f32]>,
        out: &mut [f32],
    ) -> Result<(), NotFinite> {
        if let Some(gains) = post_norm {
            // A norm needs whole rows, so it cannot be done tile by tile.
            let mut branch = std::mem::take(self.branch);
            self.project([linear], &mut branch);
            let result = self.norm_and_add(&branch, gains, out);
            *self.branch = branch;
            return result;
        }
        let scale = self.spec.residual_scale;
        self.in_tiles([linear], out, linear.weight.rows(), |[projection], tile, scratch| {
            let cols = tile.cols();
            let values = scratch.floats.resize(tile.rows().len() * cols.len());
            projection.run(tile.rows(), cols.clone(), values, &mut scratch.kernel);
            for (row, values) in tile.rows().zip(values.chunks_exact(cols.len())) {
                tile.row_mut(row).iter_mut().zip(values).for_each(|(to, x)| *to += x * scale);
            }
        });
        Ok(())
    }

    /// Writes `activation(gate) × up`.
    pub(super) fn project_gated(
        &mut self,
        activation: Activation,
        gate: &Linear,
        up: &Linear,
        out: &mut Aligned<f32>,
    ) {
        let combine = self.kernels.gate;
        let width = gate.weight.rows();
        let out = out.resize(self.rows.len() * width);
        self.in_tiles([gate, up], out, width, |[gate, up], tile, scratch| {
            let cols = tile.cols();
            let len = tile.rows().len() * cols.len();
            let (gates, ups) = scratch.floats.resize(2 * len).split_at_mut(len);
            gate.run(tile.rows(), cols.clone(), gates, &mut scratch.kernel);
            up.run(tile.rows(), cols.clone(), ups, &mut scratch.kernel);
            let pairs = gates.chunks_exact(cols.len()).zip(ups.chunks_exact(cols.len()));
            for (row, (gates, ups)) in tile.rows().zip(pairs) {
                combine(activation, gates, ups, tile.row_mut(row));
            }
        });
    }

    /// Writes `activation(up)`.
    pub(super) fn project_and_activate(
        &mut self,
        activation: Activation,
        up: &Linear,
        out: &mut Aligned<f32>,
    ) {
        let combine = self.kernels.gate;
        let width = up.weight.rows();
        let out = out.resize(self.rows.len() * width);
        self.in_tiles([up], out, width, |[up], tile, scratch| {
            let cols = tile.cols();
            let floats = scratch.floats.resize((1 + tile.rows().len()) * cols.len());
            let (ones, values) = floats.split_at_mut(cols.len());
            ones.fill(1.0);
            up.run(tile.rows(), cols.clone(), values, &mut scratch.kernel);
            for (row, values) in tile.rows().zip(values.chunks_exact(cols.len())) {
                combine(activation, values, ones, tile.row_mut(row));
            }
        });
    }

    /// Asks the kernels for a plan, runs `work` on each of its tiles of `out`, and counts the calls.
    fn in_tiles<const N: usize>(
        &mut self,
        linears: [&Linear; N],
        out: &mut [f32],
        width: usize,
        work: impl Fn(&[Projection; N], &mut Tile<f32>, &mut ThreadScratch) + Sync,
    ) {
        if self.rows.is_empty() {
            return;
        }
        let kernels_of = |linear: &Linear| self.kernels.for_matrix(&linear.weight);
        let plan = kernels_of(linears[0]).plan(self.rows.len(), width, self.pool.threads());
        let projections = std::array::from_fn(|place| {
            let linear = linears[place];
            let inputs = match linear {
                Linear { input_norm: Some(_), .. } => &self.own_inputs[place][..],
                Linear { is_rotated: true, .. } => self.rotated_inputs,
                _ => self.inputs,
            };
            Projection { linear, kernel: kernels_of(linear).kernel_for(&plan), inputs }
        });
        self.pool.tiles(out, width, [plan.tile.tokens, plan.tile.rows], |mut tile, scratch| {
            work(&projections, &mut tile, scratch)
        });

        for (linear, kernel) in projections.map(|it| (it.linear, it.kernel)) {
            self.count(kernel.id, |_| linear.weight.rows() * linear.weight.cols());
        }
        self.profile.charge(Stage::Project);
    }
}
