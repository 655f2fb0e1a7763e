//! Block formats for one token or a few: each group is multiplied as it is decoded, in registers.

use std::ops::Range;

use super::dot::{accumulate, accumulate_raised};
use super::format::{Format, QUADS, decode_rows, sixteen_rows};
use super::gemm::gemm;
use crate::matmul::input::{BLOCK_LEN, Int8Block};
use crate::matmul::spread::Spread;
use crate::simd::Simd;
use crate::{Column, Input, Isa, LANES, MatrixView, Scratch};

/// The most tokens that share a decoding in registers. For more, a panel is as fast.
pub(crate) const fn gemv_max_tokens<S: Simd>() -> usize {
    match (S::WIDE, S::HAS_DOT) {
        (true, true) => 4,
        (false, false) => 2,
        _ => 1,
    }
}

/// `F` and `D` are as in [`gemm()`].
pub(crate) fn gemv<F: Simd, D: Simd, B: Format>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    if const { matches!(D::ISA, Isa::Scalar) } {
        // Scalar vectors are arrays in memory, so skipping the panel would gain nothing, and
        // compiling this for every format takes long.
        return gemm::<F, D, B>(matrix, rows, inputs, out, scratch);
    }
    let stride = matrix.cols / B::WEIGHTS * B::BYTES;
    let spare = scratch.take::<u8>(LANES * stride);
    let x = |token: usize| &inputs[token].blocks(B::TRANSPOSED)[..matrix.cols / BLOCK_LEN];
    for first_row in rows.clone().step_by(LANES) {
        let weights = sixteen_rows(matrix.data, stride, first_row, spare);
        let height = LANES.min(rows.end - first_row);
        let mut write = |first: usize, sums: &[Column]| {
            for (token, sums) in (first..).zip(sums) {
                let out = &mut out[token * rows.len() + first_row - rows.start..][..height];
                out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * matrix.scale);
            }
        };
        for first in (0..inputs.len()).step_by(gemv_max_tokens::<D>()) {
            let count = gemv_max_tokens::<D>().min(inputs.len() - first);
            if const { gemv_max_tokens::<D>() == 4 } && count > 1 {
                // Memory is the limit, so fewer tokens gain nothing from code of their own.
                let tokens = std::array::from_fn(|t| x(first + t.min(count - 1)));
                write(first, &multiply::<D, B, 4>(weights, stride, tokens)[..count]);
            } else if const { gemv_max_tokens::<D>() == 2 } && count > 1 {
                write(first, &multiply::<D, B, 2>(weights, stride, [x(first), x(first + 1)]));
            } else {
                write(first, &multiply::<D, B, 1>(weights, stride, [x(first)]));
            }
        }
    }
}

fn multiply<S: Simd, B: Format, const T: usize>(
    weights: &[u8],
    stride: usize,
    x: [&[Int8Block]; T],
) -> [Column; T] {
    let spread = Spread::for_this_cpu();
    S::enter(
        #[inline(always)]
        move |s| {
            let groups = B::WEIGHTS / BLOCK_LEN;
            let mut sums = [[s.splat(0.0)]; T];
            for block in 0..x[0].len() / groups {
                let mut x = x;
                for t in 0..T {
                    x[t] = &x[t][block * groups..][..groups];
                }
                decode_rows::<S, B>(
                    s,
                    weights,
                    stride,
                    block..block + 1,
                    LANES * stride,
                    #[inline(always)]
                    |index, group, later| {
                        let pace = LANES * B::BYTES / groups;
                        let next = LANES * stride + (block * groups + index) * pace;
                        spread.prefetch(s, weights.as_ptr().wrapping_add(next), pace);
                        if const { S::HAS_DOT && T == 1 } && group.raised[1] > 0 {
                            (0..QUADS).for_each(|quad| later.prefetch(s, quad));
                            let sums = &mut sums[0][0];
                            return accumulate_raised(s, &group, B::OFFSET, &x[0][index], sums);
                        }
                        let mut blocks = [&x[0][index]; T];
                        for t in 0..T {
                            blocks[t] = &x[t][index];
                        }
                        accumulate::<S, B::Scheme, 1, T>(
                            s,
                            [&group],
                            B::OFFSET,
                            blocks,
                            &mut sums,
                            later,
                        );
                    },
                );
            }
            let mut out = [[0.0; LANES]; T];
            for t in 0..T {
                out[t] = s.to_array(sums[t][0]);
            }
            out
        },
    )
}
