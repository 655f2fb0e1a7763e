//! Block formats for one token: each group is multiplied as it is decoded, in registers.

use std::ops::Range;

use super::dot::{accumulate, accumulate_raised};
use super::format::{Format, decode_rows, sixteen_rows};
use super::gemm::gemm;
use crate::matmul::input::{BLOCK_LEN, Int8Block};
use crate::simd::Simd;
use crate::{Input, Isa, LANES, MatrixView, Scratch};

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
    for (token, input) in inputs.iter().enumerate() {
        let x = &input.blocks(matrix.input_format, B::TRANSPOSED)[..matrix.cols / BLOCK_LEN];
        let out = out[token * rows.len()..][..rows.len()].chunks_mut(LANES);
        for (first, out) in rows.clone().step_by(LANES).zip(out) {
            let weights = sixteen_rows(matrix.data, stride, first, spare);
            multiply::<D, B>(weights, stride, matrix.scale, x, out);
        }
    }
}

fn multiply<S: Simd, B: Format>(
    weights: &[u8],
    stride: usize,
    scale: f32,
    x: &[Int8Block],
    out: &mut [f32],
) {
    S::enter(
        #[inline(always)]
        move |s| {
            let mut sums = [[s.splat(0.0)]];
            for (block, x) in x.chunks_exact(B::WEIGHTS / BLOCK_LEN).enumerate() {
                decode_rows::<S, B>(
                    s,
                    weights,
                    stride,
                    block..block + 1,
                    LANES * stride,
                    #[inline(always)]
                    |index, group| {
                        if S::HAS_DOT && group.raised[1] > 0 {
                            return accumulate_raised(
                                s,
                                &group,
                                B::OFFSET,
                                &x[index],
                                &mut sums[0][0],
                            );
                        }
                        accumulate::<S, B::Scheme, 1, 1>(
                            s,
                            [&group],
                            B::OFFSET,
                            [&x[index]],
                            &mut sums,
                        );
                    },
                );
            }
            s.store_front(s.mul(sums[0][0], s.splat(scale)), out);
        },
    );
}
