//! Groups for one token or a few, straight from the stored bytes. It is bound by memory.

use std::ops::Range;

use super::dots::Dots;
use super::gemm::gemm;
use super::panel::differing_bits;
use super::{Packing, add_scaled};
use crate::matmul::block::sixteen_rows;
use crate::matmul::input::{GROUP_LEN, Int8Group};
use crate::matmul::spread::Spread;
use crate::simd::{Bytes, Simd, in_groups};
use crate::{Input, Isa, LANES, MatrixView, Scratch};

/// Beyond this many tokens it pays to decode the weights once.
pub(crate) const GEMV_MAX_TOKENS: usize = 12;

/// Sixteen short streams defeat the hardware's prefetcher, so the kernel asks for later rows, in
/// address order. It needs all of the next 16 at once, so it stays this many bytes beyond them.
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
        let spread = Spread::for_this_cpu();
        S::enter(
            #[inline(always)]
            move |s| {
                let groups = stride / P::BYTES;
                let mut tokens: [&[Int8Group]; T] = [&[]; T];
                for t in 0..T {
                    tokens[t] = &inputs[t].groups(P::TRANSPOSED)[..groups];
                }
                let ahead = weights.as_ptr().wrapping_add(LANES * stride + LEAD);
                let mut sums = [s.splat(0.0); T];
                let mut differences = s.splat_i32(0);
                for group in 0..groups {
                    let later = ahead.wrapping_add(group * LANES * P::BYTES);
                    spread.prefetch(s, later, LANES * P::BYTES);
                    let mut x = [&tokens[0][group]; T];
                    for t in 0..T {
                        x[t] = &tokens[t][group];
                    }
                    let mut dots = Dots::new(s, x, later);
                    let scales = P::decode(s, &weights[group * P::BYTES..], stride, &mut dots);
                    for offset in
                        (Dots::<S, T>::PREFETCHED..LANES * P::BYTES).step_by(size_of::<Bytes>())
                    {
                        s.prefetch_far(later.wrapping_add(offset));
                    }
                    for t in 0..T {
                        sums[t] = add_scaled(s, sums[t], dots.finish(s, t), scales[0], x[t].scale);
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
