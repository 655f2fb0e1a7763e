//! IQ1, IQ2 and IQ3: blocks of 256 weights, which come by eights or fours from a codebook.
//!
//! An entry gives each weight the low three bits of a nibble, and its sign gives the fourth. The
//! nibble then picks one of 16 levels, as in IQ4_NL.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::codebooks;
use super::format::{Codes, Format, Group, SIGNED, Scheme};
use crate::Layout;
use crate::simd::{Simd, Strided};

/// The groups in a block.
const GROUPS: usize = 8;
/// An *octet* is eight neighbouring weights. A group has this many.
const OCTETS: usize = 4;

/// One block of 16 rows, from after its scale, with four bytes of each row in a vector.
pub(crate) struct Fields<S: Simd> {
    s: S,
    words: [S::Ints; 28],
}

impl<S: Simd> Fields<S> {
    /// Item `index` of the array of `bits`-bit numbers that starts at byte `start`.
    #[inline(always)]
    fn get(&self, start: usize, bits: usize, index: usize) -> S::Ints {
        self.bits(8 * start + bits * index, bits)
    }

    /// `len` bits, which must lie in one word.
    #[inline(always)]
    fn bits(&self, first: usize, len: usize) -> S::Ints {
        let Self { s, words } = self;
        s.and(s.shr(words[first / 32], first as u32 % 32), s.splat_i32((1 << len) - 1))
    }

    /// A byte of an index, with further bits on top.
    #[inline(always)]
    fn long_index(&self, low: S::Ints, high: S::Ints) -> S::Ints {
        self.s.or(low, self.s.shl(high, 8))
    }

    /// Seven sign bits, and an eighth that makes the count of minus signs even.
    #[inline(always)]
    fn even_signs(&self, first: usize) -> S::Ints {
        const PARITY: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
        let s = self.s;
        let seven = self.bits(first, 7);
        s.or(seven, s.shuffle(&PARITY, s.and(s.xor(seven, s.shr(seven, 4)), s.splat_i32(15))))
    }

    /// Eight copies of one bit.
    #[inline(always)]
    fn shared_sign(&self, bit: usize) -> S::Ints {
        let s = self.s;
        s.and(s.sar(s.shl(self.words[bit / 32], 31 - bit as u32 % 32), 31), s.splat_i32(255))
    }
}

/// What sets one of these types apart. Octets, groups and parts count from the block's start.
pub(crate) trait Codebook {
    const LAYOUT: Layout;
    /// Its table in [`codebooks`].
    const ENTRIES: &'static [u16];
    /// The entries that make an octet: 1 or 2.
    const ENTRIES_PER_OCTET: usize = 1;
    /// The code for each nibble.
    const LEVELS: [i8; 16];
    /// As [`Format::OFFSET`].
    const OFFSET: i32 = 0;
    /// A part's scale is this, times the block's, times twice [`Self::step`] plus one.
    const UNIT: f32;
    /// The bytes of the f16 scale that starts the block, if one does.
    const HEADER: usize = 2;
    type Scheme: Scheme;

    /// The place in the codebook of one of the block's entries.
    fn index<S: Simd>(fields: &Fields<S>, entry: usize) -> S::Ints;
    /// An octet's eight sign bits.
    fn signs<S: Simd>(fields: &Fields<S>, octet: usize) -> S::Ints;
    /// The small integer that scales the weights of one part.
    fn step<S: Simd>(fields: &Fields<S>, part: usize) -> S::Ints;
    /// The block's scale, if there is no header.
    #[inline(always)]
    fn scattered_scale<S: Simd>(_: &Fields<S>) -> Option<S::Floats> {
        None
    }
}

/// The [`Format`] of a [`Codebook`] whose blocks have `BYTES` bytes.
pub(crate) struct IQuant<C, const BYTES: usize>(PhantomData<C>);

impl<C: Codebook, const BYTES: usize> Format for IQuant<C, BYTES> {
    const LAYOUT: Layout = C::LAYOUT;
    const OFFSET: i32 = C::OFFSET;
    type Scheme = C::Scheme;

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, mut emit: impl FnMut(Group<S>)) {
        const { assert!(BYTES == Self::BYTES && C::ENTRIES.len().is_power_of_two()) };
        let block = Strided::<BYTES>::new(bytes, stride);
        let mut fields = Fields { s, words: [s.splat_i32(0); _] };
        for start in (C::HEADER..BYTES).step_by(16) {
            // The last 16 bytes overlap those before.
            let at = start.min(BYTES - 16);
            fields.words[(at - C::HEADER) / 4..][..4].copy_from_slice(&block.words(s, at));
        }
        let scale = C::scattered_scale(&fields).unwrap_or_else(
            #[inline(always)]
            || block.f16(s, 0),
        );
        let scale = s.mul(scale, s.splat(C::UNIT));

        // Each lane holds a pair of 16-bit indices, and then their entries.
        let per_group = OCTETS * C::ENTRIES_PER_OCTET / 2;
        let mut pairs = [MaybeUninit::uninit(); GROUPS * OCTETS];
        for group in 0..GROUPS {
            for place in 0..per_group {
                let pair = per_group * group + place;
                let second = s.shl(C::index(&fields, 2 * pair + 1), 16);
                pairs[pair].write(s.or(C::index(&fields, 2 * pair), second));
            }
        }
        // SAFETY: the loops above wrote every pair below `GROUPS * per_group`.
        let pairs = unsafe { pairs[..GROUPS * per_group].assume_init_mut() };
        s.look_up_all(C::ENTRIES, pairs);

        for group in 0..GROUPS {
            let mut out = Group::scaled(s, scale);
            for place in 0..OCTETS {
                let octet = OCTETS * group + place;
                let digits = match C::ENTRIES_PER_OCTET {
                    1 => eight_digits(s, s.shr(pairs[octet / 2], 16 * (place as u32 % 2))),
                    _ => twice_four_digits(s, pairs[octet]),
                };
                let nibbles = s.or(digits, sign_nibbles(s, C::signs(&fields, octet)));
                for half in 0..2 {
                    let picks = s.byte_field(nibbles, 4 * half as u32, 4);
                    out.codes[2 * place + half] = s.shuffle(&bytemuck::must_cast(C::LEVELS), picks);
                }
            }
            for part in 0..C::Scheme::PARTS {
                let step = C::step(&fields, C::Scheme::PARTS * group + part);
                out.scales[part] = s.mul(scale, s.to_floats(s.or(s.shl(step, 1), s.splat_i32(1))));
            }
            emit(out);
        }
    }
}

/// Moves digit j of the low entry to the low nibble of byte j, and digit j + 4 to the high one.
#[inline(always)]
fn eight_digits<S: Simd>(s: S, entry: S::Ints) -> S::Ints {
    s.or(s.and(entry, s.splat_i32(0x3333)), s.and(s.shl(entry, 14), s.splat_i32(0x3333_0000)))
}

/// The same for two entries of four digits.
#[inline(always)]
fn twice_four_digits<S: Simd>(s: S, pair: S::Ints) -> S::Ints {
    let swapped = s.and(s.xor(pair, s.shr(pair, 12)), s.splat_i32(0xf0f0));
    s.xor(pair, s.or(swapped, s.shl(swapped, 12)))
}

/// Moves each of eight bits to the top of its weight's nibble.
#[inline(always)]
fn sign_nibbles<S: Simd>(s: S, signs: S::Ints) -> S::Ints {
    let copies = s.mul_i32(signs, s.splat_quad([1; 4]));
    let own = s.and(copies, s.splat_quad([0x11, 0x22, 0x44, 0x88]));
    s.and(s.add_i8(own, s.splat_quad([0x77, 0x66, 0x44, 0])), s.splat_quad([0x88; 4]))
}

/// The codes of these levels, and then of their negatives.
const fn with_negatives<const LEN: usize>(levels: [i8; LEN], offset: i8) -> [i8; 16] {
    let mut codes = [offset; 16];
    let mut digit = 0;
    while digit < LEN {
        codes[digit] += levels[digit];
        codes[digit + 8] -= levels[digit];
        digit += 1;
    }
    codes
}

const IQ2_LEVELS: [i8; 16] = with_negatives([8, 25, 43], 0);
/// A weight is a trit plus ⅛ or, with the sign bit, minus ⅛. Its code is 9 plus that many eighths.
const IQ1_LEVELS: [i8; 16] = [2, 10, 18, 0, 0, 0, 0, 0, 0, 8, 16, 0, 0, 0, 0, 0];

/// 32 low bytes of indices. Then 16 bits for each group: four times three high bits, a step, a sign.
pub(crate) struct Iq1S;

impl Codebook for Iq1S {
    const LAYOUT: Layout = Layout::Iq1_S;
    const ENTRIES: &[u16] = &codebooks::IQ1;
    const LEVELS: [i8; 16] = IQ1_LEVELS;
    const OFFSET: i32 = 9;
    const UNIT: f32 = 0.125;
    type Scheme = Codes<31, 1, false>;

    #[inline(always)]
    fn index<S: Simd>(fields: &Fields<S>, entry: usize) -> S::Ints {
        let high = fields.bits(256 + entry / 4 * 16 + entry % 4 * 3, 3);
        fields.long_index(fields.get(0, 8, entry), high)
    }

    #[inline(always)]
    fn signs<S: Simd>(fields: &Fields<S>, octet: usize) -> S::Ints {
        fields.shared_sign(256 + octet / 4 * 16 + 15)
    }

    #[inline(always)]
    fn step<S: Simd>(fields: &Fields<S>, part: usize) -> S::Ints {
        fields.bits(256 + 16 * part + 12, 3)
    }
}

/// 32 low bytes of indices, and 32 nibbles of three high bits and a sign. Then four times 16 bits:
/// four steps, and a nibble of the block's scale.
pub(crate) struct Iq1M;

impl Codebook for Iq1M {
    const LAYOUT: Layout = Layout::Iq1_M;
    const ENTRIES: &[u16] = &codebooks::IQ1;
    const LEVELS: [i8; 16] = IQ1_LEVELS;
    const OFFSET: i32 = 9;
    const UNIT: f32 = 0.125;
    const HEADER: usize = 0;
    type Scheme = Codes<63, 2, false>;

    #[inline(always)]
    fn index<S: Simd>(fields: &Fields<S>, entry: usize) -> S::Ints {
        fields.long_index(fields.get(0, 8, entry), fields.bits(256 + 4 * entry, 3))
    }

    #[inline(always)]
    fn signs<S: Simd>(fields: &Fields<S>, octet: usize) -> S::Ints {
        fields.shared_sign(256 + 4 * octet + 3)
    }

    #[inline(always)]
    fn step<S: Simd>(fields: &Fields<S>, part: usize) -> S::Ints {
        fields.bits(384 + part / 4 * 16 + part % 4 * 3, 3)
    }

    #[inline(always)]
    fn scattered_scale<S: Simd>(fields: &Fields<S>) -> Option<S::Floats> {
        let s = fields.s;
        let mut bits = s.splat_i32(0);
        for nibble in 0..4 {
            bits = s.or(bits, s.shl(fields.get(48, 4, 4 * nibble + 3), 16 + 4 * nibble as u32));
        }
        Some(s.high_f16(bits))
    }
}

/// 64 bits for each group: four indices, four times seven signs, and a step.
pub(crate) struct Iq2Xxs;

impl Codebook for Iq2Xxs {
    const LAYOUT: Layout = Layout::Iq2_Xxs;
    const ENTRIES: &[u16] = &codebooks::IQ2_XXS;
    const LEVELS: [i8; 16] = IQ2_LEVELS;
    const UNIT: f32 = 0.125;
    type Scheme = Codes<SIGNED, 1, false>;

    #[inline(always)]
    fn index<S: Simd>(fields: &Fields<S>, entry: usize) -> S::Ints {
        fields.get(entry / 4 * 8, 8, entry % 4)
    }

    #[inline(always)]
    fn signs<S: Simd>(fields: &Fields<S>, octet: usize) -> S::Ints {
        fields.even_signs(octet / 4 * 64 + 32 + octet % 4 * 7)
    }

    #[inline(always)]
    fn step<S: Simd>(fields: &Fields<S>, part: usize) -> S::Ints {
        fields.bits(64 * part + 60, 4)
    }
}

/// 16 bits for each octet: an index and seven signs. Then 16 steps.
pub(crate) struct Iq2Xs;

impl Codebook for Iq2Xs {
    const LAYOUT: Layout = Layout::Iq2_Xs;
    const ENTRIES: &[u16] = &codebooks::IQ2_XS;
    const LEVELS: [i8; 16] = IQ2_LEVELS;
    const UNIT: f32 = 0.125;
    type Scheme = Codes<SIGNED, 2, false>;

    #[inline(always)]
    fn index<S: Simd>(fields: &Fields<S>, entry: usize) -> S::Ints {
        fields.bits(16 * entry, 9)
    }

    #[inline(always)]
    fn signs<S: Simd>(fields: &Fields<S>, octet: usize) -> S::Ints {
        fields.even_signs(16 * octet + 9)
    }

    #[inline(always)]
    fn step<S: Simd>(fields: &Fields<S>, part: usize) -> S::Ints {
        fields.get(64, 4, part)
    }
}

/// 32 low bytes of indices, 32 bytes of signs, 32 times two high bits, and 16 steps.
pub(crate) struct Iq2S;

impl Codebook for Iq2S {
    const LAYOUT: Layout = Layout::Iq2_S;
    const ENTRIES: &[u16] = &codebooks::IQ2_S;
    const LEVELS: [i8; 16] = IQ2_LEVELS;
    const UNIT: f32 = 0.125;
    type Scheme = Codes<SIGNED, 2, false>;

    #[inline(always)]
    fn index<S: Simd>(fields: &Fields<S>, entry: usize) -> S::Ints {
        fields.long_index(fields.get(0, 8, entry), fields.get(64, 2, entry))
    }

    #[inline(always)]
    fn signs<S: Simd>(fields: &Fields<S>, octet: usize) -> S::Ints {
        fields.get(32, 8, octet)
    }

    #[inline(always)]
    fn step<S: Simd>(fields: &Fields<S>, part: usize) -> S::Ints {
        fields.get(72, 4, part)
    }
}

/// 64 indices. Then 32 bits for each group: four times seven signs, and a step.
pub(crate) struct Iq3Xxs;

impl Codebook for Iq3Xxs {
    const LAYOUT: Layout = Layout::Iq3_Xxs;
    const ENTRIES: &[u16] = &codebooks::IQ3_XXS;
    const ENTRIES_PER_OCTET: usize = 2;
    const LEVELS: [i8; 16] = with_negatives([4, 12, 20, 28, 36, 44, 52, 62], 0);
    const UNIT: f32 = 0.25;
    type Scheme = Codes<SIGNED, 1, false>;

    #[inline(always)]
    fn index<S: Simd>(fields: &Fields<S>, entry: usize) -> S::Ints {
        fields.get(0, 8, entry)
    }

    #[inline(always)]
    fn signs<S: Simd>(fields: &Fields<S>, octet: usize) -> S::Ints {
        fields.even_signs(512 + octet / 4 * 32 + octet % 4 * 7)
    }

    #[inline(always)]
    fn step<S: Simd>(fields: &Fields<S>, part: usize) -> S::Ints {
        fields.bits(512 + 32 * part + 28, 4)
    }
}

/// 64 low bytes of indices, 64 high bits, 32 bytes of signs, and eight steps.
pub(crate) struct Iq3S;

impl Codebook for Iq3S {
    const LAYOUT: Layout = Layout::Iq3_S;
    const ENTRIES: &[u16] = &codebooks::IQ3_S;
    const ENTRIES_PER_OCTET: usize = 2;
    const LEVELS: [i8; 16] = with_negatives([1, 3, 5, 7, 9, 11, 13, 15], 15);
    const OFFSET: i32 = 15;
    const UNIT: f32 = 1.0;
    type Scheme = Codes<31, 1, false>;

    #[inline(always)]
    fn index<S: Simd>(fields: &Fields<S>, entry: usize) -> S::Ints {
        fields.long_index(fields.get(0, 8, entry), fields.get(64, 1, entry))
    }

    #[inline(always)]
    fn signs<S: Simd>(fields: &Fields<S>, octet: usize) -> S::Ints {
        fields.get(72, 8, octet)
    }

    #[inline(always)]
    fn step<S: Simd>(fields: &Fields<S>, part: usize) -> S::Ints {
        fields.get(104, 4, part)
    }
}
