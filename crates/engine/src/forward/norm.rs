//! RMS norms, and the quantizing of a projection's input that follows most of them.

use trefoil_kernels::{Input, InputFormat, Kernels, NotFinite};
use trefoil_model::Linear;

use super::pass::Pass;
use crate::exec::profile::Stage;
use crate::exec::{FiniteCheck, Pool, rows_per_tile};

/// An RMS norm.
#[derive(Clone, Copy)]
pub(super) struct Norm<'a> {
    gains: &'a [f32],
    epsilon: f32,
}

impl Pass<'_> {
    /// Makes `values`, after a norm if there is one, the input of the next projections. Those that
    /// take the same format share one quantizing.
    pub(super) fn norm_and_quantize<const N: usize>(
        &mut self,
        values: &[f32],
        gains: Option<&[f32]>,
        consumers: [&Linear; N],
    ) -> Result<(), NotFinite> {
        let norm = gains.map(|gains| Norm { gains, epsilon: self.spec.norm_epsilon });
        let formats = consumers.map(|linear| linear.weight.input_format());
        let inputs = &mut self.inputs[..self.rows.len()];
        let result = quantize(self.kernels, self.pool, values, norm, &formats, inputs);
        self.profile.charge(Stage::Normalize);
        result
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

/// Prepares one input from each row of `values`, in each of the formats.
pub(super) fn quantize(
    kernels: &Kernels,
    pool: &mut Pool,
    values: &[f32],
    norm: Option<Norm>,
    formats: &[InputFormat],
    inputs: &mut [Input],
) -> Result<(), NotFinite> {
    let Some(width) = values.len().checked_div(inputs.len()) else { return Ok(()) };
    let finite = FiniteCheck::default();
    let tile_rows = rows_per_tile(inputs.len(), pool);
    pool.chunks(inputs, tile_rows, |tile, inputs, scratch| {
        let rows = values[tile * tile_rows * width..].chunks(width);
        for (input, mut row) in inputs.iter_mut().zip(rows) {
            if let Some(Norm { gains, epsilon }) = norm {
                let normed = scratch.floats.resize(width);
                normed.copy_from_slice(row);
                finite.note((kernels.rms_norm)(normed, gains, epsilon));
                row = normed;
            }
            for (index, format) in formats.iter().enumerate() {
                if !formats[..index].contains(format) {
                    finite.note((kernels.prepare)(row, *format, input));
                }
            }
        }
    });
    finite.into_result()
}
