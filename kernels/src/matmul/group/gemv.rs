//! Groups for one token: each is multiplied as it is decoded, in registers. It is bound by memory.

use std::ops::Range;

use super::gemm::gemm;
use super::panel::{differing_bits, prefetch_group};
use super::{Packing, add_scaled};
use crate::matmul::block::sixteen_rows;
use crate::matmul::input::{GROUP_LEN, Int8Group};
use crate::simd::Simd;
use crate::{Input, Isa, LANES, MatrixView, Scratch};

/// `F` and `D` are as in [`gemm()`].
pub(crate) fn gemv<F: Simd, D: Simd, P: Packing>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    // Scalar vectors are arrays in memory, so skipping the panel would gain nothing.
    if const { matches!(D::ISA, Isa::Scalar) }
        || !with_one_scale::<D, P>(matrix, rows.clone(), inputs, out, scratch)
    {
        gemm::<F, D, P>(matrix, rows, inputs, out, scratch);
    }
}

/// Gives up, and returns `false`, at the first rows in which a group has two scales.
fn with_one_scale<S: Simd, P: Packing>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) -> bool {
    let groups = matrix.cols / GROUP_LEN;
    let stride = groups * P::BYTES;
    let spare = scratch.take::<u8>(LANES * stride);
    inputs.iter().enumerate().all(|(token, input)| {
        let x = &input.groups(P::TRANSPOSED)[..groups];
        let out = out[token * rows.len()..][..rows.len()].chunks_mut(LANES);
        rows.clone().step_by(LANES).zip(out).all(|(first, out)| {
            let weights = sixteen_rows(matrix.data, stride, first, spare);
            multiply::<S, P>(weights, stride, matrix.scale, x, out)
        })
    })
}

/// How many sums share a group's dot products. With one, each would wait for the one before.
const fn chains<S: Simd>() -> usize {
    match (S::HAS_DOT, S::WIDE) {
        (true, true) => 4,
        (true, false) => 2,
        (false, _) => 1,
    }
}

/// Multiplies 16 rows, and returns whether each of their groups has one scale.
fn multiply<S: Simd, P: Packing>(
    weights: &[u8],
    stride: usize,
    scale: f32,
    x: &[Int8Group],
    out: &mut [f32],
) -> bool {
    S::enter(
        #[inline(always)]
        move |s| {
            let mut sums = s.splat(0.0);
            let mut differences = s.splat_i32(0);
            for (group, x) in x.iter().enumerate() {
                prefetch_group::<S, P>(s, weights.as_ptr().wrapping_add(LANES * stride), group);
                let mut partial = [s.splat_i32(0); 4];
                let scales = P::decode(
                    s,
                    &weights[group * P::BYTES..],
                    stride,
                    #[inline(always)]
                    |quad, codes| {
                        let chain = &mut partial[quad % const { chains::<S>() }];
                        *chain = s.dot_step(*chain, codes, s.splat_quad(x.quad(quad)));
                    },
                );
                let mut dots = s.splat_i32(x.offset);
                for chain in 0..chains::<S>() {
                    dots = s.add_i32(dots, s.dot_finish(partial[chain]));
                }
                sums = add_scaled(s, sums, dots, scales[0], x.scale);
                differences = s.or(differences, differing_bits(s, scales));
            }
            s.store_front(s.mul(sums, s.splat(scale)), out);
            s.is_zero(differences)
        },
    )
}
