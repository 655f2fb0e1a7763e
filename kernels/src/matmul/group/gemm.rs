//! Groups for several tokens: rows are decoded once into a panel, which every token reads.

use std::ops::Range;

use super::panel::{Decoder, Stored};
use super::{Packing, QUADS, add_scaled, halves};
use crate::matmul::block::sixteen_rows;
use crate::matmul::input::{GROUP_LEN, Int8Group};
use crate::simd::{Simd, dot_steps, in_groups};
use crate::{Column, Input, Isa, LANES, MatrixView, Scratch};

/// Up to this many tokens, decoding is much of the work, so a short panel is the faster.
const FEW_TOKENS: usize = 24;
/// The groups in a panel for few tokens, which stays in the first-level cache.
const SHORT_PANEL: usize = 2;
/// The groups in a panel for many, which reads each token's activations in long runs.
const LONG_PANEL: usize = 16;

/// Decodes with the instructions of `F`, and multiplies with those of `D`, which may add an
/// int8 dot product.
pub(crate) fn gemm<F: Simd, D: Simd, P: Packing>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let decoder = Decoder::new::<F, P>();
    if const { D::WIDE } {
        by_panels::<D, 4>(&decoder, matrix, rows, inputs, out, scratch);
    } else {
        by_panels::<D, 1>(&decoder, matrix, rows, inputs, out, scratch);
    }
}

/// Some groups of `V` vectors of rows, decoded.
pub(super) struct Panel<'a, const V: usize> {
    pub(super) vectors: [&'a [Stored]; V],
    first_group: usize,
    transposed: bool,
}

impl<const V: usize> Panel<'_, V> {
    /// The activations that meet this panel.
    #[inline(always)]
    pub(super) fn groups_of<'a>(&self, input: &'a Input) -> &'a [Int8Group] {
        &input.groups(self.transposed)[self.first_group..][..self.vectors[0].len()]
    }
}

/// Works through `rows` in panels that are `V` vectors tall.
#[inline(never)]
fn by_panels<S: Simd, const V: usize>(
    decoder: &Decoder,
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let groups = matrix.cols / GROUP_LEN;
    let stride = groups * decoder.bytes;
    let capacity = groups.min(if inputs.len() <= FEW_TOKENS { SHORT_PANEL } else { LONG_PANEL });
    let mut buffers = scratch.buffers();
    let stored = buffers.take::<Stored>(V * capacity);
    let spare = buffers.take::<u8>(LANES * stride);
    let sums = buffers.take::<[Column; V]>(inputs.len());
    for first_row in rows.clone().step_by(V * LANES) {
        let height = (rows.end - first_row).min(V * LANES);
        let next_rows = matrix.data.as_ptr().wrapping_add((first_row + V * LANES) * stride);
        sums.fill([[0.0; LANES]; V]);
        for first_group in (0..groups).step_by(capacity) {
            let len = capacity.min(groups - first_group);
            let mut one_scale = true;
            for v in 0..height.div_ceil(LANES) {
                let weights = sixteen_rows(matrix.data, stride, first_row + v * LANES, spare);
                let weights = &weights[first_group * decoder.bytes..];
                let unpacked = (V * first_group + v * len) * LANES * decoder.bytes;
                let ahead = next_rows.wrapping_add(unpacked);
                one_scale &=
                    (decoder.unpack)(weights, stride, ahead, &mut stored[v * capacity..][..len]);
            }
            // A vector past the last row repeats the one before, and is never stored.
            let vectors =
                std::array::from_fn(|v| &stored[v.min((height - 1) / LANES) * capacity..][..len]);
            let panel = Panel { vectors, first_group, transposed: decoder.transposed };
            if one_scale {
                all_tokens::<S, V>(&panel, inputs, sums);
            } else {
                halves::multiply::<S, V>(&panel, inputs, sums);
            }
        }
        for (token, sums) in sums.iter().enumerate() {
            let out = &mut out[token * rows.len() + first_row - rows.start..][..height];
            for (out, sum) in out.iter_mut().zip(sums.as_flattened()) {
                *out = sum * matrix.scale;
            }
        }
    }
}

fn all_tokens<S: Simd, const V: usize>(
    panel: &Panel<V>,
    inputs: &[Input],
    sums: &mut [[Column; V]],
) {
    macro_rules! tiles {
        ($sizes:tt) => {
            in_groups!(inputs.len(), $sizes, |first, T| {
                tile::<S, V, T>(panel, &inputs[first..], &mut sums[first..]);
            })
        };
    }
    if const { S::WIDE } {
        tiles!([6, 4, 3, 2, 1]);
    } else if const { matches!(S::ISA, Isa::Scalar) } {
        tiles!([1]);
    } else {
        tiles!([5, 4, 3, 2, 1]);
    }
}

/// Adds the panel's products with the first `T` inputs to their sums. The integers take all the
/// registers, so the sums, which change only once a group, stay in memory.
fn tile<S: Simd, const V: usize, const T: usize>(
    panel: &Panel<V>,
    inputs: &[Input],
    sums: &mut [[Column; V]],
) {
    const { assert!(dot_steps::<S>(3) >= QUADS) };
    S::enter(
        #[inline(always)]
        move |s| {
            let groups = panel.vectors[0].len();
            let sums = &mut sums[..T];
            let mut vectors = panel.vectors;
            for v in 0..V {
                vectors[v] = &vectors[v][..groups];
            }
            let mut x: [&[Int8Group]; T] = [&[]; T];
            for t in 0..T {
                x[t] = panel.groups_of(&inputs[t]);
            }
            for group in 0..groups {
                let mut partial = [[s.splat_i32(0); V]; T];
                for quad in 0..QUADS {
                    for t in 0..T {
                        let values = s.splat_quad(x[t][group].quad(quad));
                        for v in 0..V {
                            let codes = s.load_bytes(&vectors[v][group].codes[quad]);
                            partial[t][v] = s.dot_step(partial[t][v], codes, values);
                        }
                    }
                }
                for t in 0..T {
                    let x = &x[t][group];
                    for v in 0..V {
                        let dots = s.add_i32(s.dot_finish(partial[t][v]), s.splat_i32(x.offset));
                        let scales = s.load(&vectors[v][group].scales[0]);
                        let sum = add_scaled(s, s.load(&sums[t][v]), dots, scales, x.scale);
                        sums[t][v] = s.to_array(sum);
                    }
                }
            }
        },
    );
}
