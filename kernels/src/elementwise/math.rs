//! Small functions with the same bits on every platform.
//!
//! They have no branches or tables, so loops over them compile to vector code.

use crate::LANES;
use crate::simd::Simd;

/// Adding this to a float under 2²² leaves it, rounded half to even, in the low mantissa bits.
pub(crate) const ROUNDER: f32 = (3 << 22) as f32;

/// The magnitude, as bits, from which a float rounds to infinity in f16.
pub(crate) const F16_OVERFLOW: u32 = 65520f32.to_bits();

/// Rounds half to even. `x` must lie within ±2²².
#[inline(always)]
pub(crate) fn round(x: f32) -> i32 {
    (x + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32
}

/// The largest magnitude, as bits. Bits order like magnitudes, with infinity and NaN on top.
#[inline(always)]
pub(crate) fn max_magnitude_bits(values: &[f32]) -> u32 {
    let mut max = 0;
    for value in values {
        max = max.max(value.abs().to_bits());
    }
    max
}

/// The dot product, summed in 16 lanes.
#[inline(always)]
pub(crate) fn dot<S: Simd>(s: S, a: &[f32], b: &[f32]) -> f32 {
    let (whole_a, rest_a) = a.as_chunks();
    let (whole_b, rest_b) = b.as_chunks();
    let mut sums = s.splat(0.0);
    for (a, b) in whole_a.iter().zip(whole_b) {
        sums = s.fma(s.load(a), s.load(b), sums);
    }
    if !rest_a.is_empty() {
        let mut tails = [[0.0; LANES]; 2];
        tails[0][..rest_a.len()].copy_from_slice(rest_a);
        tails[1][..rest_b.len()].copy_from_slice(rest_b);
        sums = s.fma(s.load(&tails[0]), s.load(&tails[1]), sums);
    }
    s.sum(sums)
}

/// eˣ to within two units in the last place. It is 0 below -87, so never subnormal, and e⁸⁸ above 88.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const LN_2_HIGH: f32 = 0.693_359_4;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];

    // eˣ = 2ⁿ·eʳ, with |r| ≤ ln 2 / 2.
    let clamped = x.clamp(-87.0, 88.0);
    let shifted = clamped.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2_LOW, n.mul_add(-LN_2_HIGH, clamped));
    let mut series = 1.0f32 / 5040.0;
    for coefficient in TAYLOR {
        series = series.mul_add(r, coefficient);
    }
    let power = f32::from_bits((shifted.to_bits() << 23).wrapping_add(1f32.to_bits()));
    if x < -87.0 { 0.0 } else { series * power }
}

/// Rounds to the nearest f16, ties to even. The magnitude must be under [`F16_OVERFLOW`].
#[inline(always)]
pub(crate) fn to_f16(x: f32) -> u16 {
    const SMALLEST_NORMAL: u32 = (127 - 14) << 23;

    // Adding 2¹³ times the value's binade makes the adder round away the 13 bits that f16 lacks.
    let binade = (x.to_bits() & f32::INFINITY.to_bits()).max(SMALLEST_NORMAL);
    let rounder = binade.wrapping_add(13 << 23);
    let mantissa = (x.abs() + f32::from_bits(rounder)).to_bits().wrapping_sub(rounder);
    let sign = (x.to_bits() >> 16) & 0x8000;
    (sign | mantissa.wrapping_add((binade - SMALLEST_NORMAL) >> 13)) as u16
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn exp_is_within_two_ulps() {
        for step in -87_000..88_000 {
            let x = step as f32 / 1000.0;
            let expected = f64::from(x).exp() as f32;
            assert!(exp(x).to_bits().abs_diff(expected.to_bits()) <= 2, "exp({x})");
        }
        assert_eq!([exp(0.0), exp(-88.0), exp(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
    }

    #[test]
    fn f16_rounding_matches_the_half_crate_around_every_tie() {
        for bits in 0..f16::MAX.to_bits() {
            let [low, high] = [bits, bits + 1].map(|bits| f16::from_bits(bits).to_f32_const());
            let tie = low.midpoint(high);
            for x in [low, tie.next_down(), tie, tie.next_up(), -tie, -high] {
                assert_eq!(to_f16(x), f16::from_f32_const(x).to_bits(), "{x}");
            }
        }
    }
}
