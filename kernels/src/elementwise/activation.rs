//! Gates, each a function of one vector times another, and the soft cap on logits.

use super::math::exp;
use crate::simd::Simd;

/// The function applied to a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// max(x, 0)².
    SquaredRelu,
    /// x / (1 + e⁻ˣ).
    Silu,
    /// GELU in its tanh form, transformers' `gelu_pytorch_tanh`:
    /// x/2 × (1 + tanh(√(2/π) × (x + 0.044715 x³))).
    GeluTanh,
    /// GELU itself, BERT's: x × Φ(x), where Φ is the normal distribution function.
    Gelu,
    /// 1 / (1 + e⁻ˣ).
    Sigmoid,
    /// SiLU of a gate of at most [`CLAMP`], with `up` held within ±[`CLAMP`].
    ClampedSilu,
    /// gpt-oss's: after the same clamps, x / (1 + e^(-1.702 x)), times `up` plus one.
    ClampedSwish,
}

/// The limit of the clamped activations.
pub const CLAMP: f32 = 7.0;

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
                Activation::Sigmoid => {
                    for ((out, &gate), up) in values {
                        *out = up / (1.0 + exp(-gate));
                    }
                }
                Activation::ClampedSilu | Activation::ClampedSwish => {
                    let is_silu = activation == Activation::ClampedSilu;
                    let (slope, lift) = if is_silu { (1.0, 0.0) } else { (1.702, 1.0) };
                    for ((out, &gate), up) in values {
                        let gate = if gate > CLAMP { CLAMP } else { gate };
                        *out = gate / (1.0 + exp(-slope * gate)) * (up.clamp(-CLAMP, CLAMP) + lift);
                    }
                }
                Activation::Gelu => {
                    for ((out, &gate), up) in values {
                        *out = gelu(gate) * up;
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

/// Replaces each x with `cap` × tanh(x / `cap`), to within a millionth of `cap`. What is not finite
/// becomes NaN.
pub(crate) fn soft_cap<S: Simd>(values: &mut [f32], cap: f32) {
    S::enter(
        #[inline(always)]
        |_| {
            for x in values {
                let small = exp(-2.0 * x.abs() / cap);
                let capped = (cap * (1.0 - small) / (1.0 + small)).copysign(*x);
                *x = if x.is_finite() { capped } else { f32::NAN };
            }
        },
    );
}

/// Φ is within 3 × 10⁻⁷ of its true value.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    /// A minimax fit of ln Φ(-t) for t from 0 to `END`, highest power first.
    const LOG_TAIL: [f32; 7] = [
        1.735_751_7e-5,
        -4.846_650_4e-4,
        5.443_959e-3,
        -0.036_785_69,
        -0.318_164_23,
        -0.797_901_75,
        -0.693_146_9,
    ];
    /// Beyond this, the tail is under 10⁻⁹.
    const END: f32 = 6.0;

    let t = x.abs();
    let mut log_tail = LOG_TAIL[0];
    for coefficient in &LOG_TAIL[1..] {
        log_tail = log_tail.mul_add(t, *coefficient);
    }
    let tail = exp(if t > END { f32::NEG_INFINITY } else { log_tail });
    x * if x < 0.0 { tail } else { 1.0 - tail }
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
