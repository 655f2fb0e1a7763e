//! A batch on its way through the model. The files beside this one add its steps.

use trefoil_kernels::{Aligned, Column, Input, KernelId, Kernels, NotFinite};
use trefoil_model::{EncoderEmbeddings, ModelSpec, Weight};

use super::batch::BatchEntry;
use super::linear::add;
use crate::exec::profile::{Profile, Stage};
use crate::exec::scratch::{Activations, Buffers, Routes, Row, first_of};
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
    /// The same after the model's Hadamard rotation, for those that take it.
    pub(super) rotated_inputs: &'a mut [Input],
    /// The same for each of those that norm their own input.
    pub(super) own_inputs: &'a mut [Vec<Input>; 3],
    pub(super) angles: &'a mut [Aligned<f32>],
    pub(super) partials: &'a mut Aligned<Column>,
    pub(super) branch: &'a mut Aligned<f32>,
    pub(super) routes: &'a mut Routes,
}

impl<'a> Pass<'a> {
    /// Lays the entries' tokens out as rows, and makes room for them in each sequence.
    pub(super) fn begin(
        spec: &'a ModelSpec,
        executor: &'a mut Executor,
        entries: &'a mut [BatchEntry],
    ) -> Result<(Self, &'a mut Activations)> {
        executor.profile.start();
        let rows = &mut executor.buffers.rows;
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
                    len: entry.state.len() + count,
                    index: rows.len(),
                    wants_logits: match entry.wants_first {
                        true => offset == 0,
                        false => offset + entry.logit_rows >= count,
                    },
                });
            }
        }
        let (mut pass, activations) = Self::resume(spec, executor, entries);
        pass.compute_angles();
        Ok((pass, activations))
    }

    /// Goes on with the rows that the executor has.
    pub(super) fn resume(
        spec: &'a ModelSpec,
        executor: &'a mut Executor,
        entries: &'a mut [BatchEntry],
    ) -> (Self, &'a mut Activations) {
        let Executor { kernels, pool, profile, buffers, .. } = executor;
        let Buffers {
            activations,
            rows,
            inputs,
            rotated_inputs,
            own_inputs,
            angles,
            partials,
            branch,
            routes,
        } = buffers;
        let inputs = first_of(inputs, rows.len());
        let rotated_inputs = first_of(rotated_inputs, rows.len());
        let angles = first_of(angles, spec.ropes.len());
        let pass = Self {
            spec,
            entries,
            kernels,
            pool,
            profile,
            rows,
            inputs,
            rotated_inputs,
            own_inputs,
            angles,
            partials,
            branch,
            routes,
        };
        (pass, activations)
    }

    /// Writes each token's row of the embedding.
    pub(super) fn embed(&mut self, embedding: &Weight, out: &mut Aligned<f32>) {
        let Self { spec, entries, rows, kernels, .. } = self;
        let hadamard = spec.hadamard.as_ref().filter(|hadamard| hadamard.rotates_embedding);
        let expand = kernels.for_matrix(embedding).expand;
        let out = out.resize(rows.len() * spec.width);
        self.pool.chunks(out, spec.width, |index, out, scratch| {
            let id = token_of(entries, &rows[index]);
            expand(&embedding.view(), id..id + 1, out, &mut scratch.kernel);
            if let Some(hadamard) = hadamard {
                // The rotation is undone, so here the signs come last.
                let stored = scratch.floats.resize(spec.width);
                stored.copy_from_slice(out);
                (kernels.hadamard)(hadamard.block, None, stored, out);
                let signs = hadamard.signs(spec.width).unwrap_or_default();
                out.iter_mut().zip(signs).for_each(|(value, sign)| *value *= sign);
            }
            out.iter_mut().for_each(|value| *value *= spec.embedding_scale);
        });
        self.profile.charge(Stage::Embed);
    }

    /// Adds each row's token type and position, and norms the sum.
    pub(super) fn add_encoder_embeddings(
        &mut self,
        own: &EncoderEmbeddings,
        out: &mut [f32],
    ) -> Result<(), NotFinite> {
        let Self { spec, entries, rows, .. } = self;
        self.pool.chunks(out, spec.width, |index, out, _| {
            let Row { entry, position, .. } = rows[index];
            let segment = entries[entry].second_segment.is_some_and(|start| position >= start);
            add(out, &own.token_types[usize::from(segment) * spec.width..]);
            if let Some(positions) = &own.positions {
                add(out, &positions[position * spec.width..]);
            }
        });
        self.layer_norm_in_place(out, &own.gains, &own.bias)
    }

    /// Once no later layer keeps anything of a token, drops the rows that want no logits from the
    /// batch, and from these grids.
    pub(super) fn keep_logit_rows_after(&mut self, layer: usize, grids: [&mut Aligned<f32>; 2]) {
        if layer != self.spec.last_keeping_layer() {
            return;
        }
        let height = self.rows.len().max(1);
        self.rows.retain(|row| row.wants_logits);
        for grid in grids {
            let width = grid.len() / height;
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

pub(super) fn token_of(entries: &[BatchEntry], row: &Row) -> usize {
    let entry = &entries[row.entry];
    entry.tokens[row.position - entry.state.len()] as usize
}
