//! How each layout packs a group. A code is its weight plus one.

use super::QUADS;
use crate::Layout;
use crate::matmul::input::GROUP_LEN;
use crate::simd::{Simd, Strided};

/// Four codes of each of 16 rows.
#[derive(Clone, Copy)]
pub(crate) struct Quad<S: Simd> {
    /// It meets the activations from `4 × index` on.
    pub(crate) index: usize,
    /// The codes, or four times them if `is_fourfold`.
    pub(super) bytes: S::Ints,
    /// Leaving codes in bits 2 and 3 saves a shift, for a reader that can take them so.
    pub(super) is_fourfold: bool,
}

impl<S: Simd> Quad<S> {
    #[inline(always)]
    fn new(index: usize, codes: S::Ints) -> Self {
        Self { index, bytes: codes, is_fourfold: false }
    }

    #[inline(always)]
    pub(crate) fn codes(self, s: S) -> S::Ints {
        if self.is_fourfold { s.shr(self.bytes, 2) } else { self.bytes }
    }
}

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

    /// Reads one group of 16 rows, which start `stride` bytes apart. It hands `emit` each quad,
    /// in any order, and returns the scales of the group's two halves.
    fn decode<S: Simd>(
        s: S,
        bytes: &[u8],
        stride: usize,
        emit: impl FnMut(Quad<S>),
    ) -> [S::Floats; 2];
}

/// Emits one half of a group whose weights are in order, four to a byte from its low bits up.
#[inline(always)]
fn two_bit_half<S: Simd>(s: S, half: usize, words: [S::Ints; 4], emit: &mut impl FnMut(Quad<S>)) {
    for word in 0..4 {
        for nibble in 0..2 {
            let index = half * QUADS / 2 + 4 * word + 2 * nibble;
            let both = s.shr(words[word], 4 * nibble as u32);
            (*emit)(Quad::new(index, s.and(both, s.splat_quad([0b0011; 4]))));
            let bytes = s.and(both, s.splat_quad([0b1100; 4]));
            (*emit)(Quad { index: index + 1, bytes, is_fourfold: true });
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
        mut emit: impl FnMut(Quad<S>),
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
        mut emit: impl FnMut(Quad<S>),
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
        mut emit: impl FnMut(Quad<S>),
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
        let mut fractions = Fractions::<S>::new(s, last);
        for index in 30..QUADS {
            let [first, second] = fractions.two_digits(s);
            emit(Quad::new(index, s.or(s.and(first, s.splat_i32(0xffff)), s.shl(second, 16))));
        }
        [s.high_f16(last); 2]
    }
}

/// Emits the digits of every byte, as the quads from `first` that lie `step` apart.
#[inline(always)]
fn five_digits<S: Simd>(
    s: S,
    bytes: S::Ints,
    first: usize,
    step: usize,
    emit: &mut impl FnMut(Quad<S>),
) {
    let mut fractions = Fractions::<S>::new(s, bytes);
    for pair in 0..2 {
        let digits = fractions.two_digits(s);
        (*emit)(Quad::new(first + 2 * pair * step, digits[0]));
        (*emit)(Quad::new(first + (2 * pair + 1) * step, digits[1]));
    }
    (*emit)(Quad::new(first + 4 * step, fractions.carry(s, 3)));
}

/// A byte holds base-3 digits as a fraction of 256, so multiplying it by three carries out the next
/// digit. Here each byte has a 16-bit lane, whose high half takes what is carried.
struct Fractions<S: Simd> {
    even: S::Ints,
    odd: S::Ints,
}

impl<S: Simd> Fractions<S> {
    #[inline(always)]
    fn new(s: S, bytes: S::Ints) -> Self {
        Self { even: bytes, odd: s.shr(bytes, 8) }
    }

    #[inline(always)]
    fn carry(&mut self, s: S, factor: u8) -> S::Ints {
        self.even = s.mul_low_bytes(self.even, factor);
        self.odd = s.mul_low_bytes(self.odd, factor);
        s.high_bytes(self.even, self.odd)
    }

    /// Two at once are cheaper than one after the other.
    #[inline(always)]
    fn two_digits(&mut self, s: S) -> [S::Ints; 2] {
        const THIRDS: [u8; 16] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0];
        const REMAINDERS: [u8; 16] = [0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0];
        let both = self.carry(s, 9);
        [s.shuffle(&THIRDS, both), s.shuffle(&REMAINDERS, both)]
    }
}
