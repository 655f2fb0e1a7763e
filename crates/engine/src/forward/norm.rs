//! Norms, and the rotating and quantizing of a projection's input that follow most of them.

use trefoil_kernels::{Input, InputFormat, Kernels, NotFinite};
use trefoil_model::{Hadamard, Linear};

use super::pass::Pass;
use crate::exec::profile::Stage;
use crate::exec::scratch::first_of;
use crate::exec::{FiniteCheck, Pool, rows_per_tile};

/// An RMS norm.
#[derive(Clone, Copy)]
pub(super) struct Norm<'a> {
    gains: &'a [f32],
    epsilon: f32,
}

impl Pass<'_> {
    /// Makes `values`, after a norm if there is one, the input of the next projections. Those that
    /// are rotated share the rotation, and those that take the same format share the quantizing.
    /// One with a norm of its own shares nothing.
    pub(super) fn norm_and_quantize<const N: usize>(
        &mut self,
        values: &[f32],
        gains: Option<&[f32]>,
        consumers: [&Linear; N],
    ) -> Result<(), NotFinite> {
        let Self { spec, kernels, pool, rows, .. } = self;
        let norm = |gains| Norm { gains, epsilon: spec.norm_epsilon };
        for (linear, inputs) in consumers.iter().zip(&mut *self.own_inputs) {
            if let Some(own) = &linear.input_norm {
                let norms = [gains.map(norm), Some(norm(own))];
                let hadamard = spec.hadamard.as_ref().filter(|_| linear.is_rotated);
                let format = std::iter::once(linear.weight.input_format());
                let inputs = first_of(inputs, rows.len());
                quantize(kernels, pool, values, norms, hadamard, format, inputs)?;
            }
        }
        for (is_rotated, inputs) in [(false, &mut *self.inputs), (true, &mut *self.rotated_inputs)]
        {
            let shares = |it: &&&Linear| it.is_rotated == is_rotated && it.input_norm.is_none();
            let consumers = consumers.iter().filter(shares);
            if consumers.clone().next().is_some() {
                let hadamard = spec.hadamard.as_ref().filter(|_| is_rotated);
                let formats = consumers.map(|linear| linear.weight.input_format());
                let inputs = &mut inputs[..rows.len()];
                let norms = [gains.map(norm), None];
                quantize(kernels, pool, values, norms, hadamard, formats, inputs)?;
            }
        }
        self.profile.charge(Stage::Normalize);
        Ok(())
    }

    pub(super) fn norm_in_place(
        &mut self,
        values: &mut [f32],
        gains: &[f32],
    ) -> Result<(), NotFinite> {
        let finite = FiniteCheck::default();
        self.pool.chunks(values, gains.len(), |_, row, _| {
            finite.note((self.kernels.rms_norm)(row, gains, self.spec.norm_epsilon));
        });
        self.profile.charge(Stage::Normalize);
        finite.into_result()
    }

    pub(super) fn layer_norm_in_place(
        &mut self,
        values: &mut [f32],
        gains: &[f32],
        bias: &[f32],
    ) -> Result<(), NotFinite> {
        let finite = FiniteCheck::default();
        let tile_rows = rows_per_tile(self.rows.len(), self.pool);
        self.pool.chunks(values, tile_rows * gains.len(), |_, rows, _| {
            for row in rows.chunks_exact_mut(gains.len()) {
                finite.note((self.kernels.layer_norm)(row, gains, bias, self.spec.norm_epsilon));
            }
        });
        self.profile.charge(Stage::Normalize);
        finite.into_result()
    }

    /// Adds the norm of each row of `values` to `out`.
    pub(super) fn norm_and_add(
        &mut self,
        values: &[f32],
        gains: &[f32],
        out: &mut [f32],
    ) -> Result<(), NotFinite> {
        let finite = FiniteCheck::default();
        let width = gains.len();
        self.pool.chunks(out, width, |row, out, scratch| {
            let normed = scratch.floats.resize(width);
            normed.copy_from_slice(&values[row * width..][..width]);
            finite.note((self.kernels.rms_norm)(normed, gains, self.spec.norm_epsilon));
            out.iter_mut().zip(normed).for_each(|(out, value)| *out += *value);
        });
        self.profile.charge(Stage::Normalize);
        finite.into_result()
    }
}

/// Prepares one input from each row of `values`, in each of the formats, after any norms and then
/// any rotation.
pub(super) fn quantize(
    kernels: &Kernels,
    pool: &mut Pool,
    values: &[f32],
    norms: [Option<Norm>; 2],
    hadamard: Option<&Hadamard>,
    formats: impl Iterator<Item = InputFormat> + Clone + Sync,
    inputs: &mut [Input],
) -> Result<(), NotFinite> {
    let Some(width) = values.len().checked_div(inputs.len()) else { return Ok(()) };
    let finite = FiniteCheck::default();
    let tile_rows = rows_per_tile(inputs.len(), pool);
    pool.chunks(inputs, tile_rows, |tile, inputs, scratch| {
        let rows = values[tile * tile_rows * width..].chunks(width);
        for (input, mut row) in inputs.iter_mut().zip(rows) {
            let (normed, rotated) = scratch.floats.resize(2 * width).split_at_mut(width);
            if norms.iter().any(Option::is_some) {
                normed.copy_from_slice(row);
                for &Norm { gains, epsilon } in norms.iter().flatten() {
                    finite.note((kernels.rms_norm)(normed, gains, epsilon));
                }
                row = normed;
            }
            if let Some(hadamard) = hadamard {
                (kernels.hadamard)(hadamard.block, hadamard.signs(width), row, rotated);
                row = rotated;
            }
            for (index, format) in formats.clone().enumerate() {
                if !formats.clone().take(index).any(|earlier| earlier == format) {
                    finite.note((kernels.prepare)(row, format, input));
                }
            }
        }
    });
    finite.into_result()
}
