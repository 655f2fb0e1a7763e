//! Bulk test data. Proptest picks shapes and a seed, which keeps its cases cheap under emulators.

use std::ops::Range;

/// SplitMix64.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    /// A range within `0..len` that is not empty.
    pub(crate) fn range(&mut self, len: usize) -> Range<usize> {
        let a = self.below(len);
        let b = self.below(len);
        a.min(b)..a.max(b) + 1
    }

    /// A bell-shaped value with mean 0 and deviation 1: the sum of three uniform ones.
    pub(crate) fn float(&mut self) -> f32 {
        let bits = self.bits();
        let sum: u64 = [0, 21, 42].iter().map(|shift| bits >> shift & 0x1f_ffff).sum();
        sum as f32 / (1 << 20) as f32 - 3.0
    }

    pub(crate) fn floats(&mut self, len: usize, deviation: f32) -> Vec<f32> {
        (0..len).map(|_| self.float() * deviation).collect()
    }

    /// Tokens of very different sizes, each with one value that towers over the rest.
    pub(crate) fn activations(&mut self, tokens: usize, cols: usize) -> Vec<f32> {
        let token = |_| {
            let deviation = [1e-3, 0.3, 1.0, 70.0, 1e5][self.below(5)];
            let mut values = self.floats(cols, deviation);
            values[self.below(cols)] *= 10.0;
            values
        };
        (0..tokens).flat_map(token).collect()
    }

    pub(crate) fn trits(&mut self, len: usize) -> Vec<i8> {
        (0..len).map(|_| self.below(3) as i8 - 1).collect()
    }
}
