//! K-quants: blocks of 256 weights, whose f16 scale multiplies a small integer scale for each 16
//! or 32 of them.

use super::format::{Codes, Format, Group, QUADS};
use crate::Layout;
use crate::simd::{Simd, Strided};

/// Byte `index` of each lane of `words`.
#[inline(always)]
fn byte<S: Simd>(s: S, words: &[S::Ints], index: usize) -> S::Ints {
    s.and(s.shr(words[index / 4], 8 * (index % 4) as u32), s.splat_i32(255))
}

/// Puts `bits` bits from `first` up of every byte of `high` above the `low_bits` bits of `low`.
#[inline(always)]
fn join<S: Simd>(
    s: S,
    low: S::Ints,
    low_bits: u32,
    high: S::Ints,
    first: usize,
    bits: u32,
) -> S::Ints {
    s.or(low, s.shl(s.byte_field(high, first as u32, bits), low_bits))
}

/// The header of Q4_K and Q5_K: two f16 factors, and 12 bytes of 6-bit scales and minimums.
struct Header<S: Simd> {
    scale: S::Floats,
    minimum: S::Floats,
    scales: [S::Ints; 2],
    minimums: [S::Ints; 2],
}

impl<S: Simd> Header<S> {
    #[inline(always)]
    fn read<const WIDTH: usize>(s: S, block: Strided<WIDTH>) -> Self {
        let [_, scales, minimums, nibbles] = block.words(s, 0);
        Self {
            scale: block.f16(s, 0),
            minimum: s.mul(block.f16(s, 2), s.splat(-1.0)),
            scales: [
                s.byte_field(scales, 0, 6),
                join(s, s.byte_field(nibbles, 0, 4), 4, scales, 6, 2),
            ],
            minimums: [
                s.byte_field(minimums, 0, 6),
                join(s, s.byte_field(nibbles, 4, 4), 4, minimums, 6, 2),
            ],
        }
    }

    /// Group `index`, with the nibbles that it has in `words`.
    #[inline(always)]
    fn group(&self, s: S, words: &[S::Ints; QUADS], index: usize) -> Group<S> {
        let scale = s.mul(self.scale, s.to_floats(byte(s, &self.scales, index)));
        let mut group = Group::scaled(s, scale).with_field(s, words, 4 * (index % 2), 4);
        group.minimums[0] = s.mul(self.minimum, s.to_floats(byte(s, &self.minimums, index)));
        group
    }
}

/// 16 bytes of 4-bit scales and minimums, two runs of 2-bit codes, and the two f16 factors.
pub(crate) struct Q2K;

impl Format for Q2K {
    const LAYOUT: Layout = Layout::Q2_K;
    type Scheme = Codes<3, 2, true>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let scale = block.f16(s, 80);
        let minimum = s.mul(block.f16(s, 82), s.splat(-1.0));
        let factors = block.words(s, 0);
        for run in 0..2 {
            let words = block.eight_words(s, 16 + 32 * run);
            for field in 0..4 {
                let mut group = Group::scaled(s, scale).with_field(s, &words, 2 * field, 2);
                for half in 0..2 {
                    let both = byte(s, &factors, 8 * run + 2 * field + half);
                    group.scales[half] = s.mul(scale, s.to_floats(s.and(both, s.splat_i32(15))));
                    group.minimums[half] = s.mul(minimum, s.to_floats(s.shr(both, 4)));
                }
                emit(group);
            }
        }
    }
}

/// 32 bytes of third bits, two runs of 2-bit codes, 12 bytes of 6-bit scales, and the f16 factor.
pub(crate) struct Q3K;

impl Format for Q3K {
    const LAYOUT: Layout = Layout::Q3_K;
    const OFFSET: i32 = 4;
    type Scheme = Codes<7, 2, false>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let scale = block.f16(s, 108);
        let packed = block.words(s, 92);
        let mut scales = [s.splat_i32(0); 4];
        for i in 0..4 {
            let low = s.byte_field(packed[1 + i % 2], 4 * (i / 2) as u32, 4);
            scales[i] = join(s, low, 4, packed[3], 2 * i, 2);
        }
        let high = block.eight_words(s, 0);
        for run in 0..2 {
            let words = block.eight_words(s, 32 + 32 * run);
            for field in 0..4 {
                let index = 4 * run + field;
                let mut group = Group::scaled(s, scale).with_field(s, &words, 2 * field, 2);
                for i in 0..QUADS {
                    group.codes[i] = join(s, group.codes[i], 2, high[i], index, 1);
                }
                for half in 0..2 {
                    let factor = s.add_i32(byte(s, &scales, 2 * index + half), s.splat_i32(-32));
                    group.scales[half] = s.mul(scale, s.to_floats(factor));
                }
                emit(group);
            }
        }
    }
}

/// A [`Header`], then four runs of 32 bytes whose nibbles lie 32 weights apart.
pub(crate) struct Q4K;

impl Format for Q4K {
    const LAYOUT: Layout = Layout::Q4_K;
    type Scheme = Codes<15, 1, true>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let header = Header::read(s, block);
        for run in 0..4 {
            let words = block.eight_words(s, 16 + 32 * run);
            emit(header.group(s, &words, 2 * run));
            emit(header.group(s, &words, 2 * run + 1));
        }
    }
}

/// Q4_K with 32 bytes of fifth bits after the header.
pub(crate) struct Q5K;

impl Format for Q5K {
    const LAYOUT: Layout = Layout::Q5_K;
    type Scheme = Codes<31, 1, true>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let header = Header::read(s, block);
        let high = block.eight_words(s, 16);
        for run in 0..4 {
            let words = block.eight_words(s, 48 + 32 * run);
            for nibble in 0..2 {
                let index = 2 * run + nibble;
                let mut group = header.group(s, &words, index);
                for i in 0..QUADS {
                    group.codes[i] = join(s, group.codes[i], 4, high[i], index, 1);
                }
                emit(group);
            }
        }
    }
}

/// Two runs of 64 bytes of nibbles, two of 32 bytes of high bits, 16 signed scales, and the f16
/// factor.
pub(crate) struct Q6K;

impl Format for Q6K {
    const LAYOUT: Layout = Layout::Q6_K;
    const OFFSET: i32 = 32;
    type Scheme = Codes<63, 2, false>;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        let block = Strided::<{ Self::BYTES }>::new(bytes, stride);
        let scale = block.f16(s, 208);
        let scales = block.words(s, 192);
        for run in 0..2 {
            let low = [block.eight_words(s, 64 * run), block.eight_words(s, 64 * run + 32)];
            let high = block.eight_words(s, 128 + 32 * run);
            for field in 0..4 {
                let mut group =
                    Group::scaled(s, scale).with_field(s, &low[field % 2], 4 * (field / 2), 4);
                for i in 0..QUADS {
                    group.codes[i] = join(s, group.codes[i], 4, high[i], 2 * field, 2);
                }
                for half in 0..2 {
                    // At the top of its lane a byte has its sign, and is 2²⁴ times too large.
                    let factor = s.shl(byte(s, &scales, 8 * run + 2 * field + half), 24);
                    group.scales[half] =
                        s.mul(s.mul(scale, s.splat(1.0 / (1 << 24) as f32)), s.to_floats(factor));
                }
                emit(group);
            }
        }
    }
}
