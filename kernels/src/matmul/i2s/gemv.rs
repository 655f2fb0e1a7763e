//! I2_S for one token or a few, straight from the stored bytes. It is bound by memory.

use std::ops::Range;

use super::{RUN, RUN_BYTES, row_bytes};
use crate::matmul::spread::Spread;
use crate::simd::{Bytes, Simd, Strided, dot_steps, in_groups};
use crate::{Input, LANES, MatrixView, Scratch};

/// Beyond this many tokens it pays to unpack the weights once.
pub(crate) const GEMV_MAX_TOKENS: usize = 12;

/// How far ahead of its reads the kernel prefetches, in bytes. Past the end of its rows, that
/// is the start of the thread's next tile.
const PREFETCH: usize = 8192;

/// The activations that meet one vector of weights: two runs, each in quarters.
pub(super) type TwoRuns = [[[u8; 32]; 4]; 2];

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
            sweep_pairs::<S, T>(matrix, rows.clone(), &inputs[first..], &mut out[first * width..]);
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
    let spread = Spread::for_this_cpu();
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
                // The rows are adjacent, so the addresses ahead can be asked for in order.
                let start = weights[0].as_ptr().wrapping_byte_add(PREFETCH);
                let dots = dot_products(
                    s,
                    &weights,
                    &x,
                    vectors,
                    #[inline(always)]
                    |vector, r| {
                        let later = start.wrapping_add(vector * R + r);
                        // With more tokens, arithmetic is the limit.
                        if T <= 2 && r == 0 {
                            spread.prefetch(s, later.cast(), R * size_of::<Bytes>());
                        }
                        later
                    },
                );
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

/// The exact products of `R` rows with `T` tokens. With each vector of each row, it asks for the
/// one that `ahead` names.
#[inline(always)]
pub(super) fn dot_products<S: Simd, const R: usize, const T: usize>(
    s: S,
    weights: &[&[Bytes]; R],
    x: &[&[TwoRuns]; T],
    vectors: usize,
    ahead: impl Fn(usize, usize) -> *const Bytes,
) -> [[i32; R]; T] {
    // For one token, unpacking is most of the work. Half of the codes are then left in bits 2 and
    // 3, which saves their shifts, and get a sum of their own that is four times too large.
    // That takes registers, which only AVX-512 can spare.
    let in_place = T == 1 && S::WIDE;
    let span = if in_place { dot_steps::<S>(8) / 2 } else { dot_steps::<S>(2) / 4 };
    let mut dots = [[0; R]; T];
    for start in (0..vectors).step_by(span) {
        let mut partial = [[s.splat_i32(0); R]; T];
        let mut fourfold = [s.splat_i32(0); R];
        for i in start..vectors.min(start + span) {
            let mut packed = [s.splat_i32(0); R];
            for r in 0..R {
                s.prefetch_far(ahead(i, r).cast());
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

/// [`sweep`] for several tokens and few registers, where loads are the limit. A vector holds one
/// run of two rows, so that both meet each load of activations.
fn sweep_pairs<S: Simd, const T: usize>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
) {
    let stride = row_bytes(matrix.cols);
    let runs = stride / RUN_BYTES;
    let x: [&[[u8; RUN]]; T] =
        std::array::from_fn(|t| &inputs[t].int8.values.as_chunks().0[..runs]);
    S::enter(
        #[inline(always)]
        |s| {
            let mut dots = [[[0; _]; LANES / 2]; T];
            for first in rows.clone().step_by(LANES) {
                let height = LANES.min(rows.end - first);
                for pair in 0..height.div_ceil(2) {
                    // After the last row comes another, or else the row itself serves twice.
                    let upper = &matrix.data[(first + 2 * pair) * stride..];
                    let lower = upper.get(stride..2 * stride).unwrap_or(upper);
                    let sums = pair_products(s, upper.as_chunks().0, lower.as_chunks().0, x);
                    for t in 0..T {
                        dots[t][pair] = s.to_bytes(sums[t]);
                    }
                }
                for t in 0..T {
                    let input = &inputs[t].int8;
                    // Each row has eight lanes. Transposed, all rows' lanes add up at once.
                    let mut sums = s.splat_i32(-input.sum);
                    for lanes in Strided::<32>::new(dots[t].as_flattened(), 32).eight_words(s, 0) {
                        sums = s.add_i32(sums, lanes);
                    }
                    let out = &mut out[t * rows.len() + first - rows.start..][..height];
                    s.store_front(
                        s.mul(s.to_floats(sums), s.splat(matrix.scale * input.scale)),
                        out,
                    );
                }
            }
        },
    );
}

/// For each token, the upper row's sums in the first eight lanes, and the lower row's in the others.
#[inline(always)]
fn pair_products<S: Simd, const T: usize>(
    s: S,
    upper: &[[u8; RUN_BYTES]],
    lower: &[[u8; RUN_BYTES]],
    mut x: [&[[u8; RUN]]; T],
) -> [S::Ints; T] {
    let ahead = upper.as_ptr().cast::<Bytes>().wrapping_byte_add(PREFETCH);
    let mut dots = [s.splat_i32(0); T];
    let mut start = 0;
    while !x[0].is_empty() {
        let len = x[0].len().min(dot_steps::<S>(2) / 4);
        let upper = &upper[start..][..len];
        let lower = &lower[start..][..len];
        let mut span = x;
        for t in 0..T {
            (span[t], x[t]) = x[t].split_at(len);
        }
        let mut partial = [s.splat_i32(0); T];
        for run in 0..len {
            s.prefetch_far(ahead.wrapping_add(start + run).cast());
            let packed = s.load_halves(&upper[run], &lower[run]);
            for quarter in 0..4 {
                let codes = s.byte_field(packed, 6 - 2 * quarter as u32, 2);
                for t in 0..T {
                    let values = &span[t][run].as_chunks().0[quarter];
                    partial[t] =
                        s.pin(s.dot_step(partial[t], codes, s.load_halves(values, values)));
                }
            }
        }
        for t in 0..T {
            dots[t] = s.add_i32(dots[t], s.dot_finish(partial[t]));
        }
        start += len;
    }
    dots
}
