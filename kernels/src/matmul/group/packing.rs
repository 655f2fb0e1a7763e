//! How each layout packs a group. A code is its weight plus one.

use super::QUADS;
use crate::Layout;
use crate::matmul::input::GROUP_LEN;
use crate::simd::{Simd, Strided};

/// A layout whose rows are runs of groups.
pub(crate) trait Packing {
    const LAYOUT: Layout;
    /// Whether a group's columns come [`crate::matmul::input::transposed`].
    const TRANSPOSED: bool;
    /// The bytes in a group.
    const BYTES: usize = {
        let (weights, bytes) = Self::LAYOUT.block().unwrap();
        GROUP_LEN / weights * bytes
    };

    /// Reads one group of 16 rows, which start `stride` bytes apart. It hands `emit` each vector
    /// of quads with its index, in any order, and returns the scales of the group's two halves.
    fn decode<S: Simd>(
        s: S,
        bytes: &[u8],
        stride: usize,
        emit: impl FnMut(usize, S::Ints),
    ) -> [S::Floats; 2];
}

/// Emits one half of a group whose weights are in order, four to a byte from its low bits up.
#[inline(always)]
fn two_bit_half<S: Simd>(
    s: S,
    half: usize,
    words: [S::Ints; 4],
    emit: &mut impl FnMut(usize, S::Ints),
) {
    for word in 0..4 {
        for field in 0..4 {
            let quad = half * QUADS / 2 + 4 * word + field;
            (*emit)(quad, s.byte_field(words[word], 2 * field as u32, 2));
        }
    }
}

/// Twice a scale and 64 two-bit codes.
pub(crate) struct Q2_0;

impl Packing for Q2_0 {
    const LAYOUT: Layout = Layout::Q2_0;
    const TRANSPOSED: bool = true;

    #[inline(always)]
    fn decode<S: Simd>(
        s: S,
        bytes: &[u8],
        stride: usize,
        mut emit: impl FnMut(usize, S::Ints),
    ) -> [S::Floats; 2] {
        let group = Strided::<{ Self::BYTES }>::new(bytes, stride);
        two_bit_half(s, 0, group.words(s, 2), &mut emit);
        two_bit_half(s, 1, group.words(s, 20), &mut emit);
        [group.f16(s, 0), group.f16(s, 18)]
    }
}

/// A scale, then 128 two-bit codes.
pub(crate) struct Pq2_0;

impl Packing for Pq2_0 {
    const LAYOUT: Layout = Layout::Pq2_0;
    const TRANSPOSED: bool = true;

    #[inline(always)]
    fn decode<S: Simd>(
        s: S,
        bytes: &[u8],
        stride: usize,
        mut emit: impl FnMut(usize, S::Ints),
    ) -> [S::Floats; 2] {
        let group = Strided::<{ Self::BYTES }>::new(bytes, stride);
        two_bit_half(s, 0, group.words(s, 2), &mut emit);
        two_bit_half(s, 1, group.words(s, 18), &mut emit);
        [group.f16(s, 0); 2]
    }
}

/// Runs of 16, 8 and 2 bytes, whose digit k is the k-th stretch of that many weights; a scale.
pub(crate) struct Ptq1_0;

impl Packing for Ptq1_0 {
    const LAYOUT: Layout = Layout::Ptq1_0;
    const TRANSPOSED: bool = false;

    #[inline(always)]
    fn decode<S: Simd>(
        s: S,
        bytes: &[u8],
        stride: usize,
        mut emit: impl FnMut(usize, S::Ints),
    ) -> [S::Floats; 2] {
        let group = Strided::<{ Self::BYTES }>::new(bytes, stride);
        // Written out, so that every index is a constant.
        let [a, b, c, d] = group.words(s, 0);
        five_digits(s, a, 0, 4, &mut emit);
        five_digits(s, b, 1, 4, &mut emit);
        five_digits(s, c, 2, 4, &mut emit);
        five_digits(s, d, 3, 4, &mut emit);
        let [_, e, f, last] = group.words(s, 12);
        five_digits(s, e, 20, 2, &mut emit);
        five_digits(s, f, 21, 2, &mut emit);

        // The last two bytes make a quad from each two of their digits.
        let mut fractions = last;
        for quad in 30..QUADS {
            let [first, second] = two_digits(s, &mut fractions);
            emit(quad, s.or(s.and(first, s.splat_i32(0xffff)), s.shl(second, 16)));
        }
        [s.high_f16(last); 2]
    }
}

/// Emits the digits of every byte, as the quads from `first` that lie `step` apart.
#[inline(always)]
fn five_digits<S: Simd>(
    s: S,
    mut fractions: S::Ints,
    first: usize,
    step: usize,
    emit: &mut impl FnMut(usize, S::Ints),
) {
    for pair in 0..2 {
        let digits = two_digits(s, &mut fractions);
        (*emit)(first + 2 * pair * step, digits[0]);
        (*emit)(first + (2 * pair + 1) * step, digits[1]);
    }
    let [_, carried] = s.widening_mul_u8(fractions, 3);
    (*emit)(first + 4 * step, carried);
}

/// A byte holds base-3 digits as a fraction of 256, so multiplying by nine carries out the next two.
#[inline(always)]
fn two_digits<S: Simd>(s: S, fractions: &mut S::Ints) -> [S::Ints; 2] {
    const THIRDS: [u8; 16] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0];
    const REMAINDERS: [u8; 16] = [0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0];
    let [rest, carried] = s.widening_mul_u8(*fractions, 9);
    *fractions = rest;
    [s.shuffle(&THIRDS, carried), s.shuffle(&REMAINDERS, carried)]
}
