//! How each layout packs a group. A code is its weight plus one.

use super::QUADS;
use super::sink::{Fractions, Sink};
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

    /// Reads one group of 16 rows, which start `stride` bytes apart. It hands `sink` each quad,
    /// in any order, and returns the scales of the group's two halves.
    fn decode<S: Simd>(
        s: S,
        bytes: &[u8],
        stride: usize,
        sink: &mut (impl Sink<S> + ?Sized),
    ) -> [S::Floats; 2];
}

/// Hands over one half of a group whose weights are in order, four to a byte from its low bits up.
#[inline(always)]
fn two_bit_half<S: Simd>(
    s: S,
    half: usize,
    words: [S::Ints; 4],
    sink: &mut (impl Sink<S> + ?Sized),
) {
    for word in 0..4 {
        for nibble in 0..2 {
            let quad = half * QUADS / 2 + 4 * word + 2 * nibble;
            let both = s.shr(words[word], 4 * nibble as u32);
            sink.codes(s, quad, s.and(both, s.splat_quad([0b0011; 4])));
            sink.fourfold_codes(s, quad + 1, s.and(both, s.splat_quad([0b1100; 4])));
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
        sink: &mut (impl Sink<S> + ?Sized),
    ) -> [S::Floats; 2] {
        let group = Strided::<{ Self::BYTES }>::new(bytes, stride);
        two_bit_half(s, 0, group.words(s, 2), sink);
        two_bit_half(s, 1, group.words(s, 20), sink);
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
        sink: &mut (impl Sink<S> + ?Sized),
    ) -> [S::Floats; 2] {
        let group = Strided::<{ Self::BYTES }>::new(bytes, stride);
        two_bit_half(s, 0, group.words(s, 2), sink);
        two_bit_half(s, 1, group.words(s, 18), sink);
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
        sink: &mut (impl Sink<S> + ?Sized),
    ) -> [S::Floats; 2] {
        let group = Strided::<{ Self::BYTES }>::new(bytes, stride);
        // Written out, so that every index is a constant.
        let [a, b, c, d] = group.words(s, 0);
        sink.five_digits(s, a, 0, 4);
        sink.five_digits(s, b, 1, 4);
        sink.five_digits(s, c, 2, 4);
        sink.five_digits(s, d, 3, 4);
        let [_, e, f, last] = group.words(s, 12);
        sink.five_digits(s, e, 20, 2);
        sink.five_digits(s, f, 21, 2);

        // The last two bytes make a quad from each two of their digits.
        let mut fractions = Fractions::<S>::new(s, last);
        for quad in 30..QUADS {
            let [first, second] = fractions.two_digits(s);
            sink.codes(s, quad, s.or(s.and(first, s.splat_i32(0xffff)), s.shl(second, 16)));
        }
        [s.high_f16(last); 2]
    }
}
