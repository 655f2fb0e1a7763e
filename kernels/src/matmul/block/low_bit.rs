//! Ternary and binary formats with a scale in each block. A code is its weight plus one.

use super::format::{Codes, Format, Group, QUADS};
use crate::Layout;
use crate::matmul::group::{Packing, packing};
use crate::simd::{Simd, Strided};

/// These codes stay under 4, but a larger bound costs nothing and shares the GEMM of Q4_0.
type Small = Codes<15, 1, false>;

/// Bytes that each hold up to five base-3 digits, as a fraction of 256. Multiplying by three
/// carries the next digit out of the byte, so alternate bytes are given 16 bits of room.
#[derive(Clone, Copy)]
struct Digits<S: Simd>([S::Ints; 2]);

impl<S: Simd> Digits<S> {
    #[inline(always)]
    fn new(s: S, word: S::Ints) -> Self {
        Self([word, s.shr(word, 8)])
    }

    #[inline(always)]
    fn next(&mut self, s: S) -> S::Ints {
        for half in &mut self.0 {
            let fraction = s.and(*half, s.splat_quad([255, 0, 255, 0]));
            *half = s.add_i32(s.add_i32(fraction, fraction), fraction);
        }
        let carries = s.splat_quad([0, 3, 0, 3]);
        s.or(s.shr(s.and(self.0[0], carries), 8), s.and(self.0[1], carries))
    }
}

/// Emits 64 weights that are stored in order, four to a byte from its low bits up.
#[inline(always)]
fn two_bit_run<S: Simd>(
    s: S,
    words: [S::Ints; 4],
    scale: S::Floats,
    emit: &mut impl FnMut(Group<S>),
) {
    for pair in 0..2 {
        let mut group = Group::scaled(s, scale);
        for i in 0..QUADS {
            group.set_two_bits(s, i, words[2 * pair + i / 4], 2 * (i % 4) as u32);
        }
        (*emit)(group);
    }
}

/// The 32 weights in the two bits from `first` of every byte of `words`.
#[inline(always)]
fn two_bit_plane<S: Simd>(
    s: S,
    words: &[S::Ints; QUADS],
    first: u32,
    scale: S::Floats,
) -> Group<S> {
    let mut group = Group::scaled(s, scale);
    for i in 0..QUADS {
        group.set_two_bits(s, i, words[i], first);
    }
    group
}

/// Runs of 32, 16 and 4 bytes, whose digit k is the k-th stretch of that many weights; a scale.
pub(crate) struct Tq1_0;

impl Format for Tq1_0 {
    const LAYOUT: Layout = Layout::Tq1_0;
    const OFFSET: i32 = 1;
    type Scheme = Small;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let scale = block.f16(s, 52);
        let mut digits = [Digits::new(s, s.splat_i32(0)); QUADS];
        let words = block.eight_words(s, 0);
        for i in 0..QUADS {
            digits[i] = Digits::new(s, words[i]);
        }
        for _ in 0..5 {
            let mut group = Group::scaled(s, scale);
            for i in 0..QUADS {
                group.codes[i] = digits[i].next(s);
            }
            emit(group);
        }
        let words = block.words(s, 32);
        for i in 0..4 {
            digits[i] = Digits::new(s, words[i]);
        }
        let mut last = Digits::new(s, block.words(s, 36)[3]);
        for index in 0..3 {
            let mut group = Group::scaled(s, scale);
            for i in 0..4 {
                group.codes[i] = digits[i].next(s);
                group.codes[i + 4] = if index < 2 { digits[i].next(s) } else { last.next(s) };
            }
            emit(group);
        }
    }
}

/// Two runs of 32 bytes, whose four weights lie 32 apart, then a scale.
pub(crate) struct Tq2_0;

impl Format for Tq2_0 {
    const LAYOUT: Layout = Layout::Tq2_0;
    const OFFSET: i32 = 1;
    type Scheme = Small;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let scale = block.f16(s, 64);
        for run in 0..2 {
            let words = block.eight_words(s, 32 * run);
            // Written out, so that every shift is by a constant.
            emit(two_bit_plane(s, &words, 0, scale));
            emit(two_bit_plane(s, &words, 2, scale));
            emit(two_bit_plane(s, &words, 4, scale));
            emit(two_bit_plane(s, &words, 6, scale));
        }
    }
}

/// A scale, then 128 bits in order: set for +1, clear for -1.
pub(crate) struct Q1_0;

impl Format for Q1_0 {
    const LAYOUT: Layout = Layout::Q1_0;
    const OFFSET: i32 = 1;
    const TRANSPOSED: bool = true;
    type Scheme = Small;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let scale = block.f16(s, 0);
        for word in block.words(s, 2) {
            let mut group = Group::scaled(s, scale);
            for half in 0..2 {
                // Each byte gets one nibble of these 16 bits, in its bits 1 to 4.
                let bits = s.and(s.shr(word, 16 * half as u32), s.splat_i32(0xffff));
                let bytes = s.and(s.or(bits, s.shl(bits, 8)), s.splat_quad([255, 0, 255, 0]));
                let nibbles = s.or(s.shl(bytes, 1), s.shl(bytes, 5));
                for i in 0..4 {
                    group.codes[4 * half + i] =
                        s.and(s.shr(nibbles, i as u32), s.splat_quad([2; 4]));
                }
            }
            emit(group);
        }
    }
}

/// A scale, then 64 two-bit codes in order.
pub(crate) struct Q2_0;

impl Format for Q2_0 {
    const LAYOUT: Layout = Layout::Q2_0;
    const OFFSET: i32 = 1;
    const TRANSPOSED: bool = true;
    type Scheme = Small;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        two_bit_run(s, block.words(s, 2), block.f16(s, 0), &mut emit);
    }
}

/// A scale, then 128 two-bit codes in order.
pub(crate) struct Pq2_0;

impl Format for Pq2_0 {
    const LAYOUT: Layout = Layout::Pq2_0;
    const OFFSET: i32 = 1;
    const TRANSPOSED: bool = true;
    type Scheme = Small;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let scale = block.f16(s, 0);
        for run in 0..2 {
            two_bit_run(s, block.words(s, 2 + 16 * run), scale, &mut emit);
        }
    }
}

/// The groups of [`packing::Ptq1_0`], in quarters.
pub(crate) struct Ptq1_0;

impl Format for Ptq1_0 {
    const LAYOUT: Layout = Layout::Ptq1_0;
    const OFFSET: i32 = 1;
    type Scheme = Small;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let mut quarters = [[s.splat_i32(0); QUADS]; 4];
        let [scale, _] = packing::Ptq1_0::decode(s, bytes, stride, quarters.as_flattened_mut());
        for &codes in &quarters {
            emit(Group { codes, ..Group::scaled(s, scale) });
        }
    }
}
