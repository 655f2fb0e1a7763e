//! Operations on one token's vector: norms, activations and rotary positions.

use crate::LANES;
use crate::math::{F16_OVERFLOW, exp, max_magnitude_bits};
use crate::simd::Simd;

/// A value was NaN or infinite, or too large for where it had to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a value is not finite")]
pub struct NotFinite;

/// The function applied to a feed-forward block's gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// max(x, 0)².
    SquaredRelu,
    /// x / (1 + e⁻ˣ).
    Silu,
    /// GELU in its tanh form, transformers' `gelu_pytorch_tanh`:
    /// x/2 × (1 + tanh(√(2/π) × (x + 0.044715 x³))).
    GeluTanh,
}

/// Which two values of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopePairing {
    /// Values 2i and 2i + 1, as in GGUF's `llama`.
    Adjacent,
    /// Values i and i + half, as in Hugging Face checkpoints; also called NEOX.
    HalfSplit,
}

/// Scales `x` to a root mean square of 1, then by `gains`.
pub(crate) fn rms_norm<S: Simd>(
    x: &mut [f32],
    gains: &[f32],
    epsilon: f32,
) -> Result<(), NotFinite> {
    assert_eq!(x.len(), gains.len());
    S::enter(
        #[inline(always)]
        |s| {
            let mean_square = sum_of_squares(s, x) / x.len() as f32;
            let factor = 1.0 / (mean_square + epsilon).sqrt();
            for (x, gain) in x.iter_mut().zip(gains) {
                *x = *x * factor * gain;
            }
            if mean_square.is_finite() && factor.is_finite() { Ok(()) } else { Err(NotFinite) }
        },
    )
}

#[inline(always)]
fn sum_of_squares<S: Simd>(s: S, x: &[f32]) -> f32 {
    let (whole, rest) = x.as_chunks();
    let mut tail = [0.0; LANES];
    tail[..rest.len()].copy_from_slice(rest);
    let mut sums = s.splat(0.0);
    for chunk in whole {
        sums = s.fma(s.load(chunk), s.load(chunk), sums);
    }
    s.sum(s.fma(s.load(&tail), s.load(&tail), sums))
}

/// `out = activation(gate) × up`.
pub(crate) fn gate<S: Simd>(activation: Activation, gate: &[f32], up: &[f32], out: &mut [f32]) {
    assert!(gate.len() == out.len() && up.len() == out.len());
    S::enter(
        #[inline(always)]
        |_| {
            let values = out.iter_mut().zip(gate).zip(up);
            match activation {
                Activation::SquaredRelu => {
                    for ((out, &gate), up) in values {
                        // Unlike `max`, this lets a NaN through to be noticed.
                        let positive = if gate < 0.0 { 0.0 } else { gate };
                        *out = positive * positive * up;
                    }
                }
                Activation::Silu => {
                    for ((out, &gate), up) in values {
                        *out = gate / (1.0 + exp(-gate)) * up;
                    }
                }
                Activation::GeluTanh => {
                    for ((out, &gate), up) in values {
                        *out = gelu_tanh(gate) * up;
                    }
                }
            }
        },
    );
}

/// Since (1 + tanh u) / 2 = sigmoid(2u), this needs one `exp` and has no cancellation.
#[inline(always)]
fn gelu_tanh(x: f32) -> f32 {
    use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};
    /// 2 √(2/π).
    const FACTOR: f64 = SQRT_2 * FRAC_2_SQRT_PI;

    let z = x * (x * x).mul_add((FACTOR * 0.044715) as f32, FACTOR as f32);
    // Only a negative power is taken, so the sigmoid reaches exactly 0 and 1 for huge inputs.
    let small = exp(-z.abs());
    let numerator = if z < 0.0 { small } else { 1.0 };
    x * numerator / (1.0 + small)
}

/// Rotates each head in `heads` by the angles whose cosines, then sines, are in `rotation`.
pub(crate) fn rope<S: Simd>(pairing: RopePairing, heads: &mut [f32], rotation: &[f32]) {
    #[inline(always)]
    fn turn(a: &mut f32, b: &mut f32, cos: f32, sin: f32) {
        (*a, *b) = (a.mul_add(cos, -(*b * sin)), a.mul_add(sin, *b * cos));
    }

    let (cosines, sines) = rotation.split_at(rotation.len() / 2);
    S::enter(
        #[inline(always)]
        |_| {
            for head in heads.chunks_exact_mut(rotation.len()) {
                let angles = cosines.iter().zip(sines);
                match pairing {
                    RopePairing::Adjacent => {
                        for ([a, b], (&cos, &sin)) in head.as_chunks_mut().0.iter_mut().zip(angles)
                        {
                            turn(a, b, cos, sin);
                        }
                    }
                    RopePairing::HalfSplit => {
                        let (low, high) = head.split_at_mut(cosines.len());
                        for ((a, b), (&cos, &sin)) in low.iter_mut().zip(high).zip(angles) {
                            turn(a, b, cos, sin);
                        }
                    }
                }
            }
        },
    );
}

/// Checks that every value would be finite as an f16.
pub(crate) fn check_f16_range<S: Simd>(values: &[f32]) -> Result<(), NotFinite> {
    let max = S::enter(
        #[inline(always)]
        |_| max_magnitude_bits(values),
    );
    if max < F16_OVERFLOW { Ok(()) } else { Err(NotFinite) }
}
