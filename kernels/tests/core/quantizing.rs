//! Activations are quantized exactly as BitNet was trained. Logits are too blunt to show that.

use proptest::prelude::*;
use trefoil_kernels::{Input, InputFormat, NotFinite};

use crate::support::*;
use crate::weights::{Weights, quantize};

/// Reads back the integers that kernels multiply with, through an identity matrix.
fn integers(token: &[f32], factor: f32) -> Vec<f32> {
    let len = token.len();
    let identity: Vec<i8> = (0..len * len).map(|i| (i / len == i % len).into()).collect();
    let out = agreed_product(&Weights::ternary(&identity, len, 1.0).matrix.view(), 0..len, token);
    let integer = |&value: &f32| {
        let scaled = f64::from(value) * f64::from(factor);
        assert!((scaled - scaled.round()).abs() <= 2.0 * 127.0 * ROUNDING, "{scaled} is not whole");
        scaled.round() as f32
    };
    out.iter().map(integer).collect()
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn any_token_is_quantized_by_the_formula(len in 1..150usize, power in -30..100i32, seed: u64) {
        let token = Random(seed).floats(len, 2f32.powi(power));
        let (expected, factor) = quantize(&token);
        assert_eq!(integers(&token, factor), expected);
    }

    #[test]
    fn values_that_are_not_finite_are_reported(blocks in 1..6usize, seed: u64) {
        let mut random = Random(seed);
        let ragged = 1 + random.below(32 * blocks);
        for (format, len) in [
            (InputFormat::Floats, ragged),
            (InputFormat::Int8, ragged),
            (InputFormat::Int8Blocks, 32 * blocks),
        ] {
            let (mut token, at) = (random.floats(len, 1.0), random.below(len));
            for value in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MIN] {
                token[at] = value;
                let expected = if value.is_finite() { Ok(()) } else { Err(NotFinite) };
                for kernels in every_isa() {
                    assert_eq!((kernels.prepare)(&token, format, &mut Input::default()), expected);
                }
            }
        }
    }
}

#[test]
fn ties_go_to_the_even_integer() {
    // With 127 among them, the factor is 1.
    let mut token = vec![127.0];
    let mut expected = vec![127.0];
    for below in -127i8..127 {
        token.push(f32::from(below) + 0.5);
        expected.push(f32::from(below + (below & 1)));
    }
    assert_eq!(integers(&token, 1.0), expected);

    let beside_ties = [-127.0, 0.5f32.next_up(), 1.5f32.next_down(), (-2.5f32).next_down()];
    assert_eq!(integers(&beside_ties, 1.0), [-127.0, 1.0, 1.0, -3.0]);
}

#[test]
fn a_faint_token_is_scaled_as_if_it_reached_the_floor() {
    let floor_factor = 127.0 / 1e-5;
    assert_eq!(integers(&[1e-6, -4e-6, 3e-8], floor_factor), [13.0, -51.0, 0.0]);
    assert_eq!(integers(&[1e-5, -4e-6], floor_factor), [127.0, -51.0]);
    assert_eq!(integers(&[2e-5, -4e-6], floor_factor / 2.0), [127.0, -25.0]);
    assert_eq!(integers(&[0.0, -0.0, 1e-40], floor_factor), [0.0; 3]);
}
