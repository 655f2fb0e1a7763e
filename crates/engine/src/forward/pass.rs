//! A batch on its way through the model. The files beside this one add its steps.

use trefoil_kernels::{Aligned, Column, Input, KernelId, Kernels};
use trefoil_model::{Attention, ModelSpec, Weight};

use super::batch::BatchEntry;
use crate::exec::profile::{Profile, Stage};
use crate::exec::scratch::{Activations, Buffers, Row, first_of};
use crate::exec::{Executor, Pool};
use crate::types::Result;

/// The model's spec, the batch, and the parts of an [`Executor`], borrowed apart.
pub(super) struct Pass<'a> {
    pub(super) spec: &'a ModelSpec,
    pub(super) entries: &'a mut [BatchEntry],
    pub(super) kernels: &'a Kernels,
    pub(super) pool: &'a mut Pool,
    pub(super) profile: &'a mut Profile,
    pub(super) rows: &'a mut Vec<Row>,
    /// What `norm_and_quantize` last prepared, for the projections that follow it.
    pub(super) inputs: &'a mut [Input],
    pub(super) rotations: &'a mut [Aligned<f32>],
    pub(super) partials: &'a mut Aligned<Column>,
    pub(super) branch: &'a mut Aligned<f32>,
}

impl<'a> Pass<'a> {
    /// Lays the entries' tokens out as rows, and makes room for them in each sequence.
    pub(super) fn begin(
        spec: &'a ModelSpec,
        executor: &'a mut Executor,
        entries: &'a mut [BatchEntry],
    ) -> Result<(Self, &'a mut Activations)> {
        let Executor { kernels, pool, profile, buffers, .. } = executor;
        let Buffers { activations, rows, inputs, rotations, partials, branch } = buffers;
        profile.start();
        rows.clear();
        for (number, entry) in entries.iter_mut().enumerate() {
            let count = entry.tokens.len();
            entry.counts.clear();
            if count > 0 {
                entry.state.reserve(count)?;
            }
            for offset in 0..count {
                rows.push(Row {
                    entry: number,
                    position: entry.state.len() + offset,
                    index: rows.len(),
                    wants_logits: offset + entry.logit_rows >= count,
                });
            }
        }
        let inputs = first_of(inputs, rows.len());
        let rotations = first_of(rotations, spec.ropes.len());
        let mut pass = Self {
            spec,
            entries,
            kernels,
            pool,
            profile,
            rows,
            inputs,
            rotations,
            partials,
            branch,
        };
        pass.compute_rotations();
        Ok((pass, activations))
    }

    /// Writes each token's row of the embedding.
    pub(super) fn embed(&mut self, embedding: &Weight, out: &mut Aligned<f32>) {
        let Self { spec, entries, rows, .. } = self;
        let expand = self.kernels.for_matrix(embedding).expand;
        let out = out.resize(rows.len() * spec.width);
        self.pool.chunks(out, spec.width, |index, out, scratch| {
            let row = rows[index];
            let entry = &entries[row.entry];
            let id = entry.tokens[row.position - entry.state.len()] as usize;
            expand(&embedding.view(), id..id + 1, out, &mut scratch.kernel);
            out.iter_mut().for_each(|value| *value *= spec.embedding_scale);
        });
        self.profile.charge(Stage::Embed);
    }

    /// Drops the rows that want no logits from the batch.
    pub(super) fn keep_logit_rows(&mut self, x: &mut Activations, attention: &Attention) {
        self.rows.retain(|row| row.wants_logits);
        let grids = [(&mut x.residual, self.spec.width), (&mut x.qkv, attention.qkv_width())];
        for (grid, width) in grids {
            for (to, row) in self.rows.iter().enumerate() {
                grid.copy_within(row.index * width..(row.index + 1) * width, to * width);
            }
            grid.resize(self.rows.len() * width);
        }
    }

    /// Counts one call of a kernel for each entry, given the multiply-adds of a row.
    pub(super) fn count(&mut self, kernel: KernelId, macs: impl Fn(&Row) -> usize) {
        for rows in self.rows.chunk_by(|a, b| a.entry == b.entry) {
            self.entries[rows[0].entry].counts.count(kernel, rows.iter().map(&macs).sum());
        }
    }
}
