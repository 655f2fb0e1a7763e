//! Q2_0, PQ2_0 and PTQ1_0 with [`crate::InputFormat::Int8Groups`].
//!
//! A *group* is 128 columns, in which the weights have one scale and so do the activations. It is
//! reduced to one exact integer. Then, in column order,
//! `sum = fma(integer, weight scale × activation scale, sum)`. So the same weights give the same
//! bits in all three layouts.
//!
//! A layout's [`Packing`] decodes a group of 16 rows, with a row in each lane. Few tokens multiply
//! the codes at once ([`gemv()`], with [`dots`]). Many first keep them in a [`panel`], and then use
//! dot products ([`gemm()`]), [`pairs`] of columns, or [`tables`].
//!
//! Q2_0 has a scale for each half of a group. Where the two differ, [`halves`] takes over.

mod dots;
mod gemm;
mod gemv;
mod halves;
pub(crate) mod packing;
mod pairs;
mod panel;
mod sink;
pub(crate) mod tables;

pub(crate) use gemm::gemm;
pub(crate) use gemv::{GEMV_MAX_TOKENS, gemv};
pub(crate) use packing::Packing;

use super::input::GROUP_LEN;
use crate::simd::Simd;

/// A *quad* is four codes of one row, which fill a lane. A group is this many vectors of them.
const QUADS: usize = GROUP_LEN / 4;

/// Adds a group's exact products to the sums of 16 rows for one token, or of 16 tokens for one row.
#[inline(always)]
fn add_scaled<S: Simd>(
    s: S,
    sums: S::Floats,
    dots: S::Ints,
    lane_scales: S::Floats,
    shared_scale: f32,
) -> S::Floats {
    s.fma(s.to_floats(dots), s.mul(lane_scales, s.splat(shared_scale)), sums)
}
