//! Norms, gates, rotary positions, the Hadamard transform and the f16 range check.

use proptest::prelude::*;
use trefoil_kernels::{Activation, LANES, NotFinite, RopePairing};

use crate::support::*;

const NOT_FINITE: [f32; 4] = [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY];

const ACTIVATIONS: [Activation; 4] =
    [Activation::SquaredRelu, Activation::Silu, Activation::GeluTanh, Activation::Gelu];

fn normalized(x: &[f32], gains: &[f32], epsilon: f32) -> Vec<f32> {
    same_on_every_isa(|kernels| {
        let mut x = x.to_vec();
        (kernels.rms_norm)(&mut x, gains, epsilon).unwrap();
        x
    })
}

fn gated_gelu(x: f64, up: f64) -> Expected {
    let u = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
    let value = 0.5 * x * (1.0 + u.tanh()) * up;
    // The four roundings of the exponent, 2u, are magnified by its size where the result is small.
    let roundings = 8.0 + 4.0 * (-2.0 * u).max(0.0) + 2.0;
    // The formula's own `1 + tanh` cancels, even in f64.
    let cancellation = f64::EPSILON * (x * up).abs();
    Expected { value, slack: roundings * ROUNDING * value.abs() + cancellation }
}

/// By the series ½ + φ(x) × (x + x³/3 + x⁵/(3 × 5) + …).
fn normal_cdf(x: f64) -> f64 {
    let x = x.clamp(-8.0, 8.0);
    let terms = (1..200)
        .scan(x, |term, n| Some(std::mem::replace(term, *term * x * x / f64::from(2 * n + 1))));
    0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn layer_norm_matches_the_formula(len in 8..600usize, offset in -8.0..8f32, seed: u64) {
        let mut random = Random(seed);
        let [x, gains, bias] = [(); 3].map(|()| random.floats(len, 1.0));
        let x: Vec<_> = x.iter().map(|x| x + offset).collect();
        let found = same_on_every_isa(|kernels| {
            let mut x = x.clone();
            (kernels.layer_norm)(&mut x, &gains, &bias, 1e-12).unwrap();
            x
        });
        let mean = dot(&x, &vec![1.0; len]) / len as f64;
        let deviation = (dot(&x, &x) / len as f64 - mean * mean).sqrt();
        let formula = |i: usize| {
            let [x, gain, bias] = [x[i], gains[i], bias[i]].map(f64::from);
            // The mean's error is in proportion to the offset, which the subtraction leaves behind.
            let size = gain.abs() * (1.0 + x.abs() + mean.abs()) / deviation + bias.abs();
            Expected { value: (x - mean) / deviation * gain + bias, slack: 16.0 * ROUNDING * size }
        };
        assert_close(&found, &(0..len).map(formula).collect::<Vec<_>>());
    }

    #[test]
    fn rms_norm_matches_the_formula(len in 1..600usize, power in -14..40i32, seed: u64) {
        let mut random = Random(seed);
        let x = random.floats(len, 2f32.powi(power));
        let gains = random.floats(len, 1.0);
        let epsilon = [1e-5, 1e-6][random.below(2)];
        let rms = (dot(&x, &x) / len as f64 + f64::from(epsilon)).sqrt();
        // The root halves the error of the sum, and four operations follow.
        let roundings = (len.div_ceil(LANES) as u32 + 6).div_ceil(2) + 4;
        let formula = |(&x, &gain)| f64::from(x) / rms * f64::from(gain);
        let expected: Vec<_> =
            x.iter().zip(&gains).map(|pair| Expected::after_roundings(roundings, formula(pair))).collect();
        assert_close(&normalized(&x, &gains, epsilon), &expected);
    }

    #[test]
    fn the_soft_cap_is_within_a_millionth_of_the_cap(deviation in 0.01..300f32, seed: u64) {
        let values = Random(seed).floats(50, deviation);
        let found = same_on_every_isa(|kernels| {
            let mut out = values.clone();
            (kernels.soft_cap)(&mut out, 30.0);
            out
        });
        let formula = |&x| Expected { value: 30.0 * (f64::from(x) / 30.0).tanh(), slack: 30e-6 };
        assert_close(&found, &values.iter().map(formula).collect::<Vec<_>>());
    }

    #[test]
    fn gates_match_their_formulas(len in 1..200usize, deviation in 0.01..20f32, seed: u64) {
        let mut random = Random(seed);
        let gate = random.floats(len, deviation);
        let up = random.floats(len, 100.0);
        for activation in ACTIVATIONS.into_iter().chain([Activation::Sigmoid, Activation::ClampedSilu, Activation::ClampedSwish]) {
            let found = same_on_every_isa(|kernels| {
                let mut out = vec![f32::NAN; len];
                (kernels.gate)(activation, &gate, &up, &mut out);
                out
            });
            let formula = |(&gate, &up): (&f32, &f32)| {
                let gate = f64::from(gate);
                let up = f64::from(up);
                match activation {
                    Activation::SquaredRelu => Expected::after_roundings(2, gate.max(0.0).powi(2) * up),
                    // Two units in the last place of `exp` are up to four roundings.
                    Activation::Silu => Expected::after_roundings(7, gate / (1.0 + (-gate).exp()) * up),
                    Activation::Sigmoid => Expected::after_roundings(6, up / (1.0 + (-gate).exp())),
                    Activation::GeluTanh => gated_gelu(gate, up),
                    Activation::Gelu => Expected { value: gate * normal_cdf(gate) * up, slack: 5e-7 * (gate * up).abs() },
                    Activation::ClampedSilu => {
                        let gate = gate.min(7.0);
                        Expected::after_roundings(7, gate / (1.0 + (-gate).exp()) * up.clamp(-7.0, 7.0))
                    }
                    Activation::ClampedSwish => {
                        // `exp` multiplies the error of the slope, and of its product, by their size.
                        let gate = gate.min(7.0);
                        let roundings = 8 + (3.5 * gate.abs()) as u32;
                        let value = gate / (1.0 + (-1.702 * gate).exp()) * (up.clamp(-7.0, 7.0) + 1.0);
                        let expected = Expected::after_roundings(roundings, value);
                        Expected { slack: expected.slack + 1e-34, ..expected }
                    }
                }
            };
            assert_close(&found, &gate.iter().zip(&up).map(formula).collect::<Vec<_>>());
        }
    }

    #[test]
    fn rope_turns_each_pair(pairs in 1..130usize, rest in 0..40usize, heads in 1..5usize, seed: u64) {
        let mut random = Random(seed);
        let stride = 2 * pairs + rest;
        let x = random.floats(heads * stride, 3.0);
        let angles = random.floats(pairs, 2.0);
        let rotation: Vec<f32> =
            angles.iter().map(|a| a.cos()).chain(angles.iter().map(|a| a.sin())).collect();
        for pairing in [RopePairing::Adjacent, RopePairing::HalfSplit] {
            let found = same_on_every_isa(|kernels| {
                let mut x = x.clone();
                (kernels.rope)(pairing, &mut x, stride, &rotation);
                x
            });
            let mut expected: Vec<_> = x.iter().map(|&x| Expected::after_roundings(0, x.into())).collect();
            for (head, pair) in (0..heads).flat_map(|head| (0..pairs).map(move |pair| (head, pair))) {
                let [i, j] = match pairing {
                    RopePairing::Adjacent => [2 * pair, 2 * pair + 1],
                    RopePairing::HalfSplit => [pair, pairs + pair],
                }
                .map(|index| head * stride + index);
                let [a, b, cos, sin] = [x[i], x[j], rotation[pair], rotation[pairs + pair]].map(f64::from);
                let slack = 2.0 * ROUNDING * a.hypot(b);
                expected[i] = Expected { value: a * cos - b * sin, slack };
                expected[j] = Expected { value: a * sin + b * cos, slack };
            }
            assert_close(&found, &expected);
        }
    }

    #[test]
    fn hadamard_matches_its_matrix(power in 4..10u32, blocks in 1..4usize, signed: bool, seed: u64) {
        let mut random = Random(seed);
        let block = 1usize << power;
        let x = random.floats(blocks * block, 3.0);
        let signs: Vec<_> = x.iter().map(|_| [1.0, -1.0][usize::from(signed) * random.below(2)]).collect();
        let found = same_on_every_isa(|kernels| {
            let mut out = vec![f32::NAN; x.len()];
            (kernels.hadamard)(block, signed.then_some(&signs), &x, &mut out);
            out
        });
        let formula = |i: usize| {
            let terms = (i / block * block..).take(block).map(|j| {
                let entry = (-1f64).powi((i & j & (block - 1)).count_ones() as i32);
                entry * f64::from(x[j] * signs[j]) / (block as f64).sqrt()
            });
            let size: f64 = terms.clone().map(f64::abs).sum();
            Expected { value: terms.sum(), slack: f64::from(power + 3) * ROUNDING * size }
        };
        assert_close(&found, &(0..x.len()).map(formula).collect::<Vec<_>>());
    }

    #[test]
    fn rms_norm_reports_what_it_cannot_normalize(len in 1..100usize, seed: u64) {
        let mut random = Random(seed);
        let mut x = random.floats(len, 1.0);
        let at = random.below(len);
        // The last is finite, but its square is not.
        for value in NOT_FINITE.into_iter().chain([1e20]) {
            x[at] = value;
            for kernels in every_isa() {
                assert_eq!((kernels.rms_norm)(&mut x.clone(), &vec![1.0; len], 1e-5), Err(NotFinite));
            }
        }
    }

    #[test]
    fn the_f16_range_ends_where_rounding_gives_infinity(len in 1..100usize, seed: u64) {
        let mut random = Random(seed);
        let mut x = random.floats(len, 1000.0);
        let at = random.below(len);
        let edge = 65520f32;
        for value in NOT_FINITE.into_iter().chain([edge, -edge, edge.next_down(), -edge.next_down()]) {
            x[at] = value;
            let fits = half::f16::from_f32_const(value).is_finite();
            for kernels in every_isa() {
                assert_eq!((kernels.check_f16_range)(&x).is_ok(), fits, "{value} on {}", kernels.isa);
            }
        }
    }
}

#[test]
fn epsilon_is_added_under_the_root() {
    // The mean square is 9, so these make the root 3, 4 and 5.
    for (epsilon, expected) in [(0.0, 1.0), (7.0, 0.75), (16.0, 0.6)] {
        assert_eq!(normalized(&[3.0, -3.0], &[1.0, 2.0], epsilon), [expected, -2.0 * expected]);
    }
    assert_eq!(normalized(&[0.0; 20], &[1.0; 20], 1e-5), [0.0; 20]);
    for kernels in every_isa() {
        assert_eq!((kernels.rms_norm)(&mut [0.0; 20], &[1.0; 20], 0.0), Err(NotFinite));
    }
}

#[test]
fn subnormal_results_are_not_flushed_to_zero() {
    let found = normalized(&[1.0; 40], &[1e-40; 40], 0.0);
    assert_same_bits(&found, &[1e-40; 40], "subnormal gains");
}

#[test]
fn gates_pass_nan_on_and_survive_extremes() {
    for kernels in every_isa() {
        for activation in ACTIVATIONS {
            // Repeated, so that both the vector loop and its tail meet each.
            let gate = [f32::NAN, f32::INFINITY, -1.0, -1000.0, 1000.0].repeat(15);
            let up = [1.0, 1.0, f32::NAN, 1.0, 1.0].repeat(15);
            let mut out = vec![0.0; gate.len()];
            (kernels.gate)(activation, &gate, &up, &mut out);
            let high = if activation == Activation::SquaredRelu { 1e6 } else { 1e3 };
            for out in out.chunks(5) {
                assert!(out[0].is_nan() && out[1] == f32::INFINITY && out[2].is_nan(), "{out:?}");
                assert!(out[3].abs() < 1e-30 && out[4] == high, "{out:?}");
            }
        }
    }
}

#[test]
fn gelu_of_a_huge_input_is_that_input_or_zero() {
    // From 1e13 on the cube overflows, and from 2e19 the square.
    let gate = [11.0, 1e4, 1e13, 1e20, f32::MAX].map(|x| [x, -x]).concat().repeat(7);
    let found = same_on_every_isa(|kernels| {
        let mut out = vec![f32::NAN; gate.len()];
        (kernels.gate)(Activation::GeluTanh, &gate, &vec![1.0; gate.len()], &mut out);
        out
    });
    assert_eq!(found, gate.iter().map(|x| x.max(0.0)).collect::<Vec<_>>());
}
