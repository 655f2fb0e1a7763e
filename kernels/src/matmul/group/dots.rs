//! Multiplies one group of 16 rows with a few tokens, in registers, while it is being decoded.
//!
//! For one token, decoding is most of the work. Two forms of codes are then multiplied as they are,
//! into sums of their own, and put right once at the end.

use super::QUADS;
use super::sink::{Sink, extract_digits};
use crate::matmul::input::Int8Group;
use crate::simd::{Bytes, Simd, dot_steps};

/// The partial sums of `T` tokens.
pub(super) struct Dots<'a, S: Simd, const T: usize> {
    x: [&'a Int8Group; T],
    /// Weights to ask for meanwhile, a line at a time. That is faster than a burst.
    later: *const u8,
    /// Each token uses [`Self::CHAINS`] of its four.
    plain: [[S::Ints; 4]; T],
    /// Sums that are four times too large. It takes two to stay within 16 bits.
    fourfold: [S::Ints; 2],
    /// The sums of fractions before their next digit is carried out, and after.
    before: [S::Ints; 2],
    after: [S::Ints; 2],
}

impl<'a, S: Simd, const T: usize> Dots<'a, S, T> {
    /// The bytes that it asks for.
    pub(super) const PREFETCHED: usize = QUADS / 4 * size_of::<Bytes>();
    /// How many sums share a token's dot products. With too few, each would wait for the last.
    const CHAINS: usize = match (S::HAS_DOT, S::WIDE) {
        (true, true) => 4usize.div_ceil(T),
        (true, false) => 2usize.div_ceil(T),
        (false, _) => 1,
    };

    #[inline(always)]
    pub(super) fn new(s: S, x: [&'a Int8Group; T], later: *const u8) -> Self {
        const { assert!(dot_steps::<S>(3) >= QUADS && dot_steps::<S>(4 * 3) >= QUADS / 4) };
        let zero = s.splat_i32(0);
        Self {
            x,
            later,
            plain: [[zero; 4]; T],
            fourfold: [zero; 2],
            before: [zero; 2],
            after: [zero; 2],
        }
    }

    /// Every fourth quad asks for a line.
    #[inline(always)]
    fn prefetch(&self, s: S, quad: usize) {
        if quad.is_multiple_of(4) {
            s.prefetch_far(self.later.wrapping_add(quad * Self::PREFETCHED / QUADS));
        }
    }

    /// The exact products with token `t`.
    #[inline(always)]
    pub(super) fn finish(&self, s: S, t: usize) -> S::Ints {
        let mut dots = s.splat_i32(self.x[t].offset);
        for chain in 0..Self::CHAINS {
            dots = s.add_i32(dots, s.dot_finish(self.plain[t][chain]));
        }
        let before = s.mul_i32(total(s, self.before), s.splat_i32(3));
        let after = s.mul_i32(total(s, self.after), s.splat_i32(-1));
        let digits = s.sar(s.add_i32(before, after), 8);
        s.add_i32(dots, s.add_i32(digits, s.sar(total(s, self.fourfold), 2)))
    }
}

impl<S: Simd, const T: usize> Sink<S> for Dots<'_, S, T> {
    #[inline(always)]
    fn codes(&mut self, s: S, quad: usize, codes: S::Ints) {
        self.prefetch(s, quad);
        for t in 0..T {
            step(s, &mut self.plain[t][quad % Self::CHAINS], codes, self.x[t].quad(quad));
        }
    }

    #[inline(always)]
    fn fourfold_codes(&mut self, s: S, quad: usize, codes: S::Ints) {
        if const { T == 1 } {
            step(s, &mut self.fourfold[quad / 2 % 2], codes, self.x[0].quad(quad));
        } else {
            self.codes(s, quad, s.shr(codes, 2));
        }
    }

    /// Tripling a fraction carries out a digit: `3 × before = 256 × digit + after`. That is linear,
    /// so it holds for their dot products too, and no digit needs extracting.
    #[inline(always)]
    fn five_digits(&mut self, s: S, bytes: S::Ints, first: usize, gap: usize) {
        if const { T == 1 && S::DOT_TAKES_ANY_BYTE } {
            let mut fractions = bytes;
            for digit in 0..5 {
                self.prefetch(s, first + digit * gap);
                let values = self.x[0].quad(first + digit * gap);
                step(s, &mut self.before[(first + digit) % 2], fractions, values);
                fractions = s.add_i8(s.pin(s.add_i8(fractions, fractions)), fractions);
                step(s, &mut self.after[(first + digit) % 2], fractions, values);
            }
        } else {
            extract_digits(s, bytes, first, gap, self);
        }
    }
}

#[inline(always)]
fn step<S: Simd>(s: S, sum: &mut S::Ints, codes: S::Ints, values: [u8; 4]) {
    *sum = s.dot_step(*sum, codes, s.splat_quad(values));
    if !S::HAS_DOT {
        *sum = s.pin(*sum);
    }
}

#[inline(always)]
fn total<S: Simd>(s: S, [first, second]: [S::Ints; 2]) -> S::Ints {
    s.add_i32(s.dot_finish(first), s.dot_finish(second))
}
