//! I2_S for one token or a few, straight from the stored bytes. It is bound by memory.

use std::ops::Range;

use super::row_bytes;
use crate::simd::{Bytes, Simd, dot_steps, in_groups};
use crate::{Input, MatrixView, Scratch};

/// Beyond this many tokens it pays to unpack the weights once.
pub(crate) const GEMV_MAX_TOKENS: usize = 12;

/// How far ahead of its reads the kernel prefetches, in bytes. Past the end of its rows, that
/// is the start of the thread's next tile.
const PREFETCH: usize = 8192;

/// The activations that meet one vector of weights: two runs, each in quarters.
type TwoRuns = [[[u8; 32]; 4]; 2];

pub(crate) fn gemv<S: Simd>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    _: &mut Scratch,
) {
    let width = rows.len();
    if S::WIDE {
        in_groups!(inputs.len(), [4, 3, 2, 1], |first, T| {
            sweep::<S, 4, T>(matrix, rows.clone(), &inputs[first..], &mut out[first * width..]);
        });
    } else if inputs.len() == 1 {
        sweep::<S, 2, 1>(matrix, rows, inputs, out);
    } else {
        in_groups!(inputs.len(), [4, 3, 2, 1], |first, T| {
            sweep::<S, 1, T>(matrix, rows.clone(), &inputs[first..], &mut out[first * width..]);
        });
    }
}

/// Multiplies `rows`, `R` at a time, with the first `T` inputs.
fn sweep<S: Simd, const R: usize, const T: usize>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
) {
    let stride = row_bytes(matrix.cols);
    // With an odd number of runs, the last vector reaches into the next row or the trailer,
    // where it meets only the activations' zero padding.
    let vectors = stride.div_ceil(size_of::<Bytes>());
    let x: [&[TwoRuns]; T] =
        std::array::from_fn(|t| &bytemuck::cast_slice(&inputs[t].int8.values)[..vectors]);
    S::enter(
        #[inline(always)]
        |s| {
            for first in (0..rows.len()).step_by(R) {
                // A ragged last group repeats the last row.
                let picked: [usize; R] = std::array::from_fn(|r| (first + r).min(rows.len() - 1));
                let mut weights: [&[Bytes]; R] = [&[]; R];
                for r in 0..R {
                    weights[r] =
                        &matrix.data[(rows.start + picked[r]) * stride..].as_chunks().0[..vectors];
                }
                let dots = dot_products(s, &weights, &x, vectors);
                for t in 0..T {
                    let input = &inputs[t].int8;
                    for r in 0..R {
                        out[t * rows.len() + picked[r]] =
                            (dots[t][r] - input.sum) as f32 * (matrix.scale * input.scale);
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn dot_products<S: Simd, const R: usize, const T: usize>(
    s: S,
    weights: &[&[Bytes]; R],
    x: &[&[TwoRuns]; T],
    vectors: usize,
) -> [[i32; R]; T] {
    // For one token, unpacking is most of the work. Half of the codes are then left in bits 2 and
    // 3, which saves their shifts, and get a sum of their own that is four times too large.
    // That takes registers, which only AVX-512 can spare.
    let in_place = T == 1 && S::WIDE;
    let span = if in_place { dot_steps::<S>(8) / 2 } else { dot_steps::<S>(2) / 4 };
    // The rows are adjacent, so the addresses ahead can be asked for in order.
    let ahead = weights[0].as_ptr().wrapping_byte_add(PREFETCH);
    let mut dots = [[0; R]; T];
    for start in (0..vectors).step_by(span) {
        let mut partial = [[s.splat_i32(0); R]; T];
        let mut fourfold = [s.splat_i32(0); R];
        for i in start..vectors.min(start + span) {
            let mut packed = [s.splat_i32(0); R];
            for r in 0..R {
                s.prefetch_far(ahead.wrapping_add(i * R + r).cast());
                packed[r] = s.load_bytes(&weights[r][i]);
            }
            let mut runs = [&x[0][i]; T];
            for t in 0..T {
                runs[t] = &x[t][i];
            }
            for quarter in 0..4 {
                let mut values = [s.splat_i32(0); T];
                let bit = 6 - 2 * quarter as u32;
                for t in 0..T {
                    values[t] = s.load_halves(&runs[t][0][quarter], &runs[t][1][quarter]);
                }
                for r in 0..R {
                    if in_place && quarter % 2 == 0 {
                        let codes = s.and(s.shr(packed[r], bit - 2), s.splat_quad([0b1100; 4]));
                        fourfold[r] = s.dot_step(fourfold[r], codes, values[0]);
                    } else {
                        let codes = s.byte_field(packed[r], bit, 2);
                        for t in 0..T {
                            partial[t][r] = s.dot_step(partial[t][r], codes, values[t]);
                        }
                    }
                }
            }
        }
        for t in 0..T {
            for r in 0..R {
                let sums =
                    s.add_i32(s.dot_finish(partial[t][r]), s.sar(s.dot_finish(fourfold[r]), 2));
                dots[t][r] += s.sum_i32(sums);
            }
        }
    }
    dots
}
