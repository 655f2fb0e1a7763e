//! Groups for one token or a few: each is multiplied as it is decoded, in registers. It is bound by memory.

use std::ops::Range;

use super::gemm::gemm;
use super::panel::{differing_bits, prefetch_group};
use super::{Packing, QUADS, add_scaled};
use crate::matmul::block::sixteen_rows;
use crate::matmul::input::{GROUP_LEN, Int8Group};
use crate::simd::{Simd, dot_steps, in_groups};
use crate::{Input, Isa, LANES, MatrixView, Scratch};

/// Beyond this many tokens it pays to decode the weights once.
pub(crate) const GEMV_MAX_TOKENS: usize = 12;

/// How far past the next 16 rows' start the kernel prefetches, in bytes. It reads the last of those
/// rows from the first moment, so they must have been asked for well before.
const LEAD: usize = 8192;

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
    let stride = matrix.cols / GROUP_LEN * P::BYTES;
    let spare = scratch.take::<u8>(LANES * stride);
    for first_row in rows.clone().step_by(LANES) {
        let sixteen = Rows {
            weights: sixteen_rows(matrix.data, stride, first_row, spare),
            stride,
            scale: matrix.scale,
            height: (rows.end - first_row).min(LANES),
            out_stride: rows.len(),
        };
        let out = &mut out[first_row - rows.start..];
        in_groups!(inputs.len(), [4, 3, 2, 1], |first, T| {
            if !sixteen.multiply::<S, P, T>(&inputs[first..], &mut out[first * rows.len()..]) {
                return false;
            }
        });
    }
    true
}

/// How many sums share a token's dot products. With too few, each would wait for the one before.
const fn chains<S: Simd>(tokens: usize) -> usize {
    match (S::HAS_DOT, S::WIDE) {
        (true, true) => 4usize.div_ceil(tokens),
        (true, false) => 2usize.div_ceil(tokens),
        (false, _) => 1,
    }
}

/// Sixteen stored rows, and where their outputs go.
struct Rows<'a> {
    weights: &'a [u8],
    stride: usize,
    scale: f32,
    height: usize,
    out_stride: usize,
}

impl Rows<'_> {
    /// Multiplies the rows with the first `T` inputs, and returns whether each group has one scale.
    fn multiply<S: Simd, P: Packing, const T: usize>(
        &self,
        inputs: &[Input],
        out: &mut [f32],
    ) -> bool {
        let Self { weights, stride, .. } = *self;
        S::enter(
            #[inline(always)]
            move |s| {
                let groups = stride / P::BYTES;
                let mut x: [&[Int8Group]; T] = [&[]; T];
                for t in 0..T {
                    x[t] = &inputs[t].groups(P::TRANSPOSED)[..groups];
                }
                let ahead = weights.as_ptr().wrapping_add(LANES * stride + LEAD);
                let mut sums = [s.splat(0.0); T];
                let mut differences = s.splat_i32(0);
                for group in 0..groups {
                    prefetch_group::<S, P>(s, ahead, group);
                    let mut x_group = [&x[0][group]; T];
                    for t in 0..T {
                        x_group[t] = &x[t][group];
                    }
                    let (dots, scales) =
                        dot_products::<S, P, T>(s, &weights[group * P::BYTES..], stride, x_group);
                    for t in 0..T {
                        sums[t] = add_scaled(s, sums[t], dots[t], scales[0], x_group[t].scale);
                    }
                    differences = s.or(differences, differing_bits(s, scales));
                }
                for t in 0..T {
                    let out = &mut out[t * self.out_stride..][..self.height];
                    s.store_front(s.mul(sums[t], s.splat(self.scale)), out);
                }
                s.is_zero(differences)
            },
        )
    }
}

/// One group of 16 rows: its exact product with each token, and its scales.
#[inline(always)]
fn dot_products<S: Simd, P: Packing, const T: usize>(
    s: S,
    weights: &[u8],
    stride: usize,
    x: [&Int8Group; T],
) -> ([S::Ints; T], [S::Floats; 2]) {
    let mut partial = [[s.splat_i32(0); 4]; T];
    // For one token, decoding is most of the work, so fourfold codes get sums of their own.
    // Two of them are needed to stay within 16 bits.
    const { assert!(dot_steps::<S>(4 * 3) >= QUADS / 4) };
    let mut fourfold = [s.splat_i32(0); 2];
    let scales = P::decode(
        s,
        weights,
        stride,
        #[inline(always)]
        |quad| {
            if T == 1 && quad.is_fourfold {
                let sum = &mut fourfold[quad.index / 2 % 2];
                *sum = s.pin(s.dot_step(*sum, quad.bytes, s.splat_quad(x[0].quad(quad.index))));
            } else {
                let codes = quad.codes(s);
                for t in 0..T {
                    let sum = &mut partial[t][quad.index % const { chains::<S>(T) }];
                    *sum = s.pin(s.dot_step(*sum, codes, s.splat_quad(x[t].quad(quad.index))));
                }
            }
        },
    );
    let fourfold = s.add_i32(s.dot_finish(fourfold[0]), s.dot_finish(fourfold[1]));
    let mut dots = [s.sar(fourfold, 2); T];
    for t in 0..T {
        dots[t] = s.add_i32(dots[t], s.splat_i32(x[t].offset));
        for chain in 0..const { chains::<S>(T) } {
            dots[t] = s.add_i32(dots[t], s.dot_finish(partial[t][chain]));
        }
    }
    (dots, scales)
}
