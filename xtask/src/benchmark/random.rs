//! Seeded random numbers, for weights and prompts.

use std::ops::Range;

/// SplitMix64.
pub(super) struct Random(pub(super) u64);

impl Random {
    pub(super) fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// Uniform in (0, 1].
    pub(super) fn unit(&mut self) -> f64 {
        ((self.bits() >> 11) + 1) as f64 / (1u64 << 53) as f64
    }

    pub(super) fn within(&mut self, range: &Range<f32>) -> f32 {
        range.start + (range.end - range.start) * self.unit() as f32
    }

    /// A unit Gaussian, by the Box-Muller method.
    pub(super) fn gaussian(&mut self) -> f64 {
        (-2.0 * self.unit().ln()).sqrt() * (std::f64::consts::TAU * self.unit()).cos()
    }

    /// Text of `tokens` tokens: in the usual vocabularies a space and a letter are one.
    pub(super) fn text(&mut self, tokens: usize) -> String {
        (0..tokens).flat_map(|_| [' ', char::from(b'a' + (self.bits() % 26) as u8)]).collect()
    }
}
