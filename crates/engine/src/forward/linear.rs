//! Projections of the input that [`Pass::norm_and_quantize`] prepared.
//!
//! A thread computes a tile into its own memory and, while that is still in its cache, does
//! whatever comes next on the way to the shared grid: a bias, the gate, the residual sum.

use std::ops::Range;

use trefoil_kernels::{Aligned, Input, Kernel, Product, Scratch};
use trefoil_load::Linear;
use trefoil_threads::Tile;

use super::pass::Pass;
use crate::exec::ThreadScratch;
use crate::exec::profile::Stage;
use crate::exec::tiles::{small_tiles, tall_tiles};

/// A projection with the kernel that serves it in this pass.
struct Bound<'a> {
    linear: &'a Linear,
    kernel: Kernel<Product>,
}

impl Bound<'_> {
    fn run(&self, rows: Range<usize>, inputs: &[Input], out: &mut [f32], scratch: &mut Scratch) {
        self.kernel.multiply(&self.linear.weight.view(), rows.clone(), inputs, out, scratch);
        if let Some(bias) = &self.linear.bias {
            out.chunks_exact_mut(rows.len()).for_each(|out| add(out, &bias[rows.clone()]));
        }
    }
}

fn add(to: &mut [f32], values: &[f32]) {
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
        self.in_tiles(
            linears,
            out.resize(self.rows.len() * width),
            width,
            |bound, inputs, tile, scratch| {
                let mut first = 0;
                for bound in bound {
                    let end = first + bound.linear.weight.rows();
                    let cols = tile.cols().start.max(first)..tile.cols().end.min(end);
                    if !cols.is_empty() {
                        let values = scratch.floats.resize(inputs.len() * cols.len());
                        bound.run(
                            cols.start - first..cols.end - first,
                            inputs,
                            values,
                            &mut scratch.kernel,
                        );
                        let skip = cols.start - tile.cols().start;
                        for (row, values) in tile.rows().zip(values.chunks_exact(cols.len())) {
                            tile.row_mut(row)[skip..][..cols.len()].copy_from_slice(values);
                        }
                    }
                    first = end;
                }
            },
        );
    }

    /// Adds the projection to `out`.
    pub(super) fn project_and_add(&mut self, linear: &Linear, out: &mut [f32]) {
        self.in_tiles([linear], out, linear.weight.rows(), |[bound], inputs, tile, scratch| {
            let cols = tile.cols();
            let values = scratch.floats.resize(inputs.len() * cols.len());
            bound.run(cols.clone(), inputs, values, &mut scratch.kernel);
            for (row, values) in tile.rows().zip(values.chunks_exact(cols.len())) {
                add(tile.row_mut(row), values);
            }
        });
    }

    /// Writes `activation(gate) × up`.
    pub(super) fn project_gated(&mut self, gate: &Linear, up: &Linear, out: &mut Aligned<f32>) {
        let (combine, activation, width) =
            (self.executor.kernels.gate, self.config.activation, gate.weight.rows());
        self.in_tiles(
            [gate, up],
            out.resize(self.rows.len() * width),
            width,
            |[gate, up], inputs, tile, scratch| {
                let (cols, len) = (tile.cols(), inputs.len() * tile.cols().len());
                let (gates, ups) = scratch.floats.resize(2 * len).split_at_mut(len);
                gate.run(cols.clone(), inputs, gates, &mut scratch.kernel);
                up.run(cols.clone(), inputs, ups, &mut scratch.kernel);
                let pairs = gates.chunks_exact(cols.len()).zip(ups.chunks_exact(cols.len()));
                for (row, (gates, ups)) in tile.rows().zip(pairs) {
                    combine(activation, gates, ups, tile.row_mut(row));
                }
            },
        );
    }

    /// Picks each projection's kernel, runs `work` over the tiles of `out`, and tallies the calls.
    fn in_tiles<const N: usize>(
        &mut self,
        linears: [&Linear; N],
        out: &mut [f32],
        width: usize,
        work: impl Fn(&[Bound; N], &[Input], &mut Tile<f32>, &mut ThreadScratch) + Sync,
    ) {
        if self.rows.is_empty() {
            return;
        }
        let (tokens, inputs) = (self.rows.len(), &*self.inputs);
        let (matrix, threads) = (self.executor.kernels.matrix, self.executor.pool.threads());
        let tall = matrix(linears[0].weight.layout())
            .tall
            .and_then(|tall| tall_tiles(tokens, width, tall.rows, threads));
        let bound = linears.map(|linear| {
            let kernels = matrix(linear.weight.layout());
            let kernel = kernels
                .tall
                .filter(|_| tall.is_some())
                .map_or(*kernels.product(tokens), |tall| tall.gemm);
            Bound { linear, kernel }
        });
        let shape = tall.unwrap_or_else(|| small_tiles(tokens, width, threads));
        self.executor.pool.tiles(out, width, shape, |mut tile, scratch| {
            work(&bound, &inputs[tile.rows()], &mut tile, scratch)
        });

        for rows in self.rows.chunk_by(|a, b| a.entry == b.entry) {
            for Bound { linear: Linear { weight, .. }, kernel } in &bound {
                self.entries[rows[0].entry]
                    .counts
                    .count(kernel.id, rows.len() * weight.rows() * weight.cols());
            }
        }
        self.executor.profile.charge(Stage::Project);
    }
}
