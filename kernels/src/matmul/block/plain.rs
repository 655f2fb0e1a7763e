//! Formats with blocks of 32 weights, and IQ4_XS, which is eight such blocks under one header.

use super::format::{Codes, Format, Group, QUADS, SIGNED};
use crate::Layout;
use crate::simd::{Simd, Strided};

/// Byte j of `words` holds weight j in its low half, and weight j + 16 in its high half.
#[inline(always)]
fn nibbles<S: Simd>(s: S, words: [S::Ints; 4], scale: S::Floats) -> Group<S> {
    let mut group = Group::scaled(s, scale);
    for i in 0..4 {
        group.codes[i] = s.byte_field(words[i], 0, 4);
        group.codes[i + 4] = s.byte_field(words[i], 4, 4);
    }
    group
}

/// Makes bit j of `bits` the fifth bit of code j.
#[inline(always)]
fn with_fifth_bits<S: Simd>(s: S, mut group: Group<S>, bits: S::Ints) -> Group<S> {
    // Copies of four bits, seven places apart, put one of them at bit 4 of each byte.
    const SPREAD: i32 = 0x0020_4081 << 4;
    for i in 0..QUADS {
        let four = s.and(s.shr(bits, 4 * i as u32), s.splat_i32(15));
        let fifth = s.and(s.mul_i32(four, s.splat_i32(SPREAD)), s.splat_quad([16; 4]));
        group.codes[i] = s.or(group.codes[i], fifth);
    }
    group
}

/// A scale, then 16 bytes of nibbles.
pub(crate) struct Q4_0;

impl Format for Q4_0 {
    const LAYOUT: Layout = Layout::Q4_0;
    const OFFSET: i32 = 8;
    type Scheme = Codes<15, 1, false>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        emit(nibbles(s, block.words(s, 2), block.f16(s, 0)));
    }
}

/// A scale, a minimum, then 16 bytes of nibbles.
pub(crate) struct Q4_1;

impl Format for Q4_1 {
    const LAYOUT: Layout = Layout::Q4_1;
    type Scheme = Codes<15, 1, true>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let mut group = nibbles(s, block.words(s, 4), block.f16(s, 0));
        group.minimums[0] = block.f16(s, 2);
        emit(group);
    }
}

/// A scale, 32 fifth bits, then 16 bytes of nibbles.
pub(crate) struct Q5_0;

impl Format for Q5_0 {
    const LAYOUT: Layout = Layout::Q5_0;
    const OFFSET: i32 = 16;
    type Scheme = Codes<31, 1, false>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let group = nibbles(s, block.words(s, 6), block.f16(s, 0));
        emit(with_fifth_bits(s, group, block.words(s, 2)[0]));
    }
}

/// A scale, a minimum, 32 fifth bits, then 16 bytes of nibbles.
pub(crate) struct Q5_1;

impl Format for Q5_1 {
    const LAYOUT: Layout = Layout::Q5_1;
    type Scheme = Codes<31, 1, true>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let mut group = nibbles(s, block.words(s, 8), block.f16(s, 0));
        group.minimums[0] = block.f16(s, 2);
        emit(with_fifth_bits(s, group, block.words(s, 4)[0]));
    }
}

/// A scale, then 32 signed bytes.
pub(crate) struct Q8_0;

impl Format for Q8_0 {
    const LAYOUT: Layout = Layout::Q8_0;
    type Scheme = Codes<SIGNED, 1, false>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        emit(Group { codes: block.eight_words(s, 2), ..Group::scaled(s, block.f16(s, 0)) });
    }
}

/// Nibbles that choose among unevenly spaced levels.
#[inline(always)]
fn levels<S: Simd>(s: S, levels: &[i8; 16], words: [S::Ints; 4], scale: S::Floats) -> Group<S> {
    let mut group = nibbles(s, words, scale);
    for codes in &mut group.codes {
        *codes = s.shuffle(bytemuck::must_cast_ref(levels), *codes);
    }
    group
}

const IQ4_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// A scale, then 16 bytes of nibbles that choose among [`IQ4_LEVELS`].
pub(crate) struct Iq4Nl;

impl Format for Iq4Nl {
    const LAYOUT: Layout = Layout::Iq4_Nl;
    type Scheme = Codes<SIGNED, 1, false>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        emit(levels(s, &IQ4_LEVELS, block.words(s, 2), block.f16(s, 0)));
    }
}

/// A scale, the two high bits and the four low bits of eight factors, then eight times IQ4_NL's nibbles.
pub(crate) struct Iq4Xs;

impl Format for Iq4Xs {
    const LAYOUT: Layout = Layout::Iq4_Xs;
    type Scheme = Codes<SIGNED, 1, false>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let [first, mut low, ..] = block.words(s, 0);
        let scale = s.high_f16(s.shl(first, 16));
        let mut high = s.shr(first, 12);
        for index in 0..8 {
            let factor = s.or(s.and(low, s.splat_i32(0x0f)), s.and(high, s.splat_i32(0x30)));
            let scale = s.mul(scale, s.to_floats(s.add_i32(factor, s.splat_i32(-32))));
            emit(levels(s, &IQ4_LEVELS, block.words(s, 8 + 16 * index), scale));
            low = s.shr(low, 4);
            high = s.shr(high, 2);
        }
    }
}

/// The exponent of a scale, then 16 bytes of nibbles, each a float with two bits of exponent.
pub(crate) struct Mxfp4;

impl Format for Mxfp4 {
    const LAYOUT: Layout = Layout::Mxfp4;
    const OFFSET: i32 = 12;
    type Scheme = Codes<31, 1, false>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        /// Twice each float, plus the offset.
        const LEVELS: [i8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        // The exponent 0, which blocks of zeros have, becomes a scale of 0 and not of 2⁻¹²⁷.
        let power = s.shr(s.shl(block.words(s, 0)[0], 24), 1);
        let scale = s.mul(bytemuck::must_cast(power), s.splat(0.5));
        emit(levels(s, &LEVELS, block.words(s, 1), scale));
    }
}
