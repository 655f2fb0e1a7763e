//! Groups for many tokens, with half the multiplications: Winograd's inner product of 1968.
//!
//! For two weights `v` and `w` and their activations `x` and `y`,
//!
//! ```text
//! v·x + w·y = (x + w)(y + v) − x·y − v·w
//! ```
//!
//! `x·y` is the same for every row and `v·w` for every token, so each is computed once. What is left
//! takes one multiplication and two additions, which pays where adders idle beside the multipliers.
//!
//! Column i of a group is paired with column i + 64. So that the sums fit in bytes, the weights here
//! are `code − 2`, and `x + w`, the operand that must be unsigned, is raised by 128.

use super::QUADS;
use super::panel::Stored;
use crate::matmul::input::Int8Group;
use crate::simd::{Simd, has_spare_pipes};

/// The fewest tokens that repay [`prepare`].
const MIN_TOKENS: usize = 16;
/// The pairs of quads in a group.
const PAIRS: usize = QUADS / 2;

/// Whether these instructions multiply whole bytes, and have the registers for a tile of pairs.
pub(super) const fn can_run<S: Simd>() -> bool {
    S::DOT_TAKES_ANY_BYTE && S::WIDE
}

/// Whether pairs beat plain dot products, on this CPU and for this many tokens.
pub(super) fn pay(tokens: usize) -> bool {
    tokens >= MIN_TOKENS && has_spare_pipes()
}

/// Turns each group's codes into `v` and `w + 128`, and sums their products.
pub(super) fn prepare<S: Simd>(groups: &mut [Stored]) {
    S::enter(
        #[inline(always)]
        move |s| {
            let less_two = s.splat_quad([-2i8 as u8; 4]);
            let raised = s.splat_quad([128 - 2; 4]);
            for group in groups {
                let mut products = [s.splat_i32(0); 4];
                for pair in 0..PAIRS {
                    let v = s.add_i8(s.load_bytes(&group.codes[pair]), less_two);
                    let w = s.add_i8(s.load_bytes(&group.codes[PAIRS + pair]), raised);
                    products[pair % 4] = s.dot_step(products[pair % 4], w, v);
                    group.codes[pair] = s.to_bytes(v);
                    group.codes[PAIRS + pair] = s.to_bytes(w);
                }
                let [a, b, c, d] = products;
                let sum = s.add_i32(s.add_i32(a, b), s.add_i32(c, d));
                group.pair_offsets = s.to_bytes(s.mul_i32(sum, s.splat_i32(-1)));
            }
        },
    );
}

/// The exact products of one prepared group of `V` vectors of rows with `T` tokens.
#[inline(always)]
pub(super) fn dot_products<S: Simd, const V: usize, const T: usize>(
    s: S,
    weights: [&Stored; V],
    inputs: [&Int8Group; T],
) -> [[S::Ints; V]; T] {
    let mut dots = [[s.splat_i32(0); V]; T];
    for t in 0..T {
        for r in 0..V {
            let of_rows = s.load_bytes(&weights[r].pair_offsets);
            dots[t][r] = s.add_i32(of_rows, s.splat_i32(inputs[t].pair_offset));
        }
    }
    for pair in 0..PAIRS {
        for t in 0..T {
            let x = s.splat_quad(inputs[t].quad(pair));
            let y = s.splat_quad(inputs[t].quad(PAIRS + pair));
            for r in 0..V {
                let v = s.load_bytes(&weights[r].codes[pair]);
                let w = s.load_bytes(&weights[r].codes[PAIRS + pair]);
                dots[t][r] = s.dot_step(dots[t][r], s.add_i8(x, w), s.add_i8(y, v));
            }
        }
    }
    dots
}
