//! A batch on its way through the model: its rows, its buffers and the steps that work row by row.

use trefoil_kernels::{Aligned, Column, Input, NotFinite};
use trefoil_load::{Config, Linear, Weight};

use crate::Result;
use crate::exec::profile::Stage;
use crate::exec::{Executor, Failure, rows_per_tile};
use crate::forward::batch::BatchEntry;

/// A token in the batch. A entry's rows are adjacent and in order.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) entry: usize,
    pub(super) position: usize,
    /// Its index in the batch as it began.
    index: usize,
    wanted: bool,
}

/// Grids with one row for each row of the batch.
#[derive(Default)]
pub(super) struct Activations {
    pub(super) residual: Aligned<f32>,
    /// Query heads, then key heads, then value heads.
    pub(super) qkv: Aligned<f32>,
    /// The inside of the attention or feed-forward block.
    pub(super) hidden: Aligned<f32>,
}

/// Memory that passes reuse, so that a decode step allocates nothing.
#[derive(Default)]
pub(crate) struct Buffers {
    activations: Activations,
    rows: Vec<Row>,
    inputs: Vec<Input>,
    /// For each row, the cosines and then the sines of its position.
    rotations: Aligned<f32>,
    partials: Aligned<Column>,
}

impl Buffers {
    /// The final hidden states of the latest pass's wanted rows, in order.
    pub(crate) fn states(&self) -> &[f32] {
        &self.activations.residual
    }

    /// One of those states.
    pub(crate) fn state(&self, row: usize, config: &Config) -> &[f32] {
        &self.states()[row * config.width..][..config.width]
    }
}

pub(super) struct Pass<'a> {
    pub(super) config: &'a Config,
    pub(super) executor: &'a mut Executor,
    pub(super) entries: &'a mut [BatchEntry],
    pub(super) rows: &'a mut Vec<Row>,
    /// What [`Pass::norm_and_quantize`] last prepared, for the projections that follow it.
    pub(super) inputs: &'a mut [Input],
    pub(super) partials: &'a mut Aligned<Column>,
    rotations: &'a [f32],
}

impl<'a> Pass<'a> {
    pub(super) fn begin(
        config: &'a Config,
        executor: &'a mut Executor,
        buffers: &'a mut Buffers,
        entries: &'a mut [BatchEntry],
    ) -> Result<(Self, &'a mut Activations)> {
        let Buffers { activations, rows, inputs, rotations, partials } = buffers;
        executor.profile.start();
        rows.clear();
        for (number, entry) in entries.iter_mut().enumerate() {
            entry.counts.clear();
            if !entry.tokens.is_empty() {
                entry.state.reserve(entry.tokens.len())?;
            }
            for offset in 0..entry.tokens.len() {
                let wanted = offset + entry.logit_rows >= entry.tokens.len();
                rows.push(Row {
                    entry: number,
                    position: entry.state.len() + offset,
                    index: rows.len(),
                    wanted,
                });
            }
        }
        if inputs.len() < rows.len() {
            inputs.resize_with(rows.len(), Input::default);
        }
        let rotations = rotations.resize(rows.len() * config.head_size);
        executor.pool.chunks(rotations, config.head_size, |row, rotation, _| {
            write_rotation(config, rows[row].position, rotation);
        });
        Ok((Self { config, executor, entries, rows, inputs, partials, rotations }, activations))
    }

    pub(super) fn embed(&mut self, embedding: &Weight, out: &mut Aligned<f32>) {
        let Self { entries, rows, executor, .. } = self;
        let expand = (executor.kernels.matrix)(embedding.layout()).expand;
        executor.pool.chunks(
            out.resize(rows.len() * embedding.cols()),
            embedding.cols(),
            |row, out, scratch| {
                let (entry, position) = (&entries[rows[row].entry], rows[row].position);
                let id = entry.tokens[position - entry.state.len()] as usize;
                expand(&embedding.view(), id..id + 1, out, &mut scratch.kernel);
            },
        );
        executor.profile.charge(Stage::Embed);
    }

    /// Makes `values`, after an RMS norm if there is one, the input of the next projections.
    /// They share one quantizing.
    pub(super) fn norm_and_quantize<const N: usize>(
        &mut self,
        values: &[f32],
        gains: Option<&Vec<f32>>,
        consumers: [&Linear; N],
    ) -> Result<(), NotFinite> {
        let norm = gains.map(|gains| (&gains[..], self.config.norm_epsilon));
        let inputs = &mut self.inputs[..self.rows.len()];
        let result =
            self.executor.prepare(values, norm, &consumers.map(|linear| &linear.weight), inputs);
        self.executor.profile.charge(Stage::Normalize);
        result
    }

    pub(super) fn normalize_in_place(
        &mut self,
        values: &mut [f32],
        gains: &[f32],
    ) -> Result<(), NotFinite> {
        let (rms_norm, epsilon, failure) =
            (self.executor.kernels.rms_norm, self.config.norm_epsilon, Failure::default());
        self.executor
            .pool
            .chunks(values, gains.len(), |_, row, _| failure.note(rms_norm(row, gains, epsilon)));
        self.executor.profile.charge(Stage::Normalize);
        failure.into_result()
    }

    /// Applies RoPE to queries and keys, after a norm of each head if the model has one.
    pub(super) fn apply_rope(
        &mut self,
        qkv: &mut [f32],
        query_norm: Option<&Vec<f32>>,
        key_norm: Option<&Vec<f32>>,
    ) -> Result<(), NotFinite> {
        let Config { heads, kv_heads, head_size, norm_epsilon, ref rope, .. } = *self.config;
        let (kernels, rotations, failure) =
            (&self.executor.kernels, self.rotations, Failure::default());
        let width = qkv_width(self.config);
        let shape = [rows_per_tile(self.rows.len(), self.executor.pool.threads()), width];
        self.executor.pool.tiles(qkv, width, shape, |mut tile, _| {
            for index in tile.rows() {
                let row = tile.row_mut(index);
                let rotated = &mut row[..(heads + kv_heads) * head_size];
                for (number, head) in rotated.chunks_exact_mut(head_size).enumerate() {
                    if let Some(gains) = if number < heads { query_norm } else { key_norm } {
                        failure.note((kernels.rms_norm)(head, gains, norm_epsilon));
                    }
                }
                (kernels.rope)(rope.pairing, rotated, &rotations[index * head_size..][..head_size]);
                failure.note((kernels.check_f16_range)(row));
            }
        });
        failure.into_result()
    }

    /// Drops the rows that want no logits from the batch.
    pub(super) fn keep_wanted_rows(&mut self, x: &mut Activations) {
        self.rows.retain(|row| row.wanted);
        for (grid, width) in
            [(&mut x.residual, self.config.width), (&mut x.qkv, qkv_width(self.config))]
        {
            for (to, row) in self.rows.iter().enumerate() {
                grid.copy_within(row.index * width..(row.index + 1) * width, to * width);
            }
            grid.resize(self.rows.len() * width);
        }
    }
}

pub(super) fn qkv_width(config: &Config) -> usize {
    (config.heads + 2 * config.kv_heads) * config.head_size
}

/// Uses the `libm` crate, because platforms' sines differ in the last bit.
fn write_rotation(config: &Config, position: usize, rotation: &mut [f32]) {
    let (cosines, sines) = rotation.split_at_mut(config.head_size / 2);
    for ((cos, sin), frequency) in cosines.iter_mut().zip(sines).zip(&config.rope.frequencies) {
        let angle = libm::sincos(position as f64 * frequency);
        (*sin, *cos) =
            ((angle.0 * config.rope.magnitude) as f32, (angle.1 * config.rope.magnitude) as f32);
    }
}
