//! Q2_0, PQ2_0 and PTQ1_0 with [`crate::InputFormat::Int8Groups`].
//!
//! A *group* is 128 columns, in which the weights have one scale and so do the activations. It is
//! reduced to one exact integer. Then, in column order,
//! `sum = fma(integer, weight scale × activation scale, sum)`. So the same weights give the same
//! bits in all three layouts.
//!
//! Q2_0 has a scale for each half of a group. Where the two differ, [`halves`] takes over.

mod gemm;
mod gemv;
mod halves;
pub(crate) mod packing;
mod pairs;
mod panel;

pub(crate) use gemm::gemm;
pub(crate) use gemv::{GEMV_MAX_TOKENS, gemv};
pub(crate) use packing::Packing;

use super::input::GROUP_LEN;
use crate::simd::Simd;

/// A *quad* is four codes of one row, which fill a lane. A group is this many vectors of them.
const QUADS: usize = GROUP_LEN / 4;

/// Adds a group's exact products to the sums of 16 rows.
#[inline(always)]
fn add_scaled<S: Simd>(
    s: S,
    sums: S::Floats,
    dots: S::Ints,
    weight_scales: S::Floats,
    input_scale: f32,
) -> S::Floats {
    s.fma(s.to_floats(dots), s.mul(weight_scales, s.splat(input_scale)), sums)
}
