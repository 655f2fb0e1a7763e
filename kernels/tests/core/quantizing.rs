//! Activations are quantized exactly as BitNet was trained. Logits are too blunt to show that.

use proptest::prelude::*;
use trefoil_kernels::{Input, InputFormat, Layout, Matrix, MatrixError, NotFinite};

use crate::support::*;
use crate::weights::{KnownMatrix, quantize};

/// Reads back the integers that kernels multiply with, through an identity matrix.
fn integers(token: &[f32], factor: f32) -> Vec<f32> {
    let len = token.len();
    let identity: Vec<i8> = (0..len * len).map(|i| (i / len == i % len).into()).collect();
    let out =
        agreed_product(&KnownMatrix::ternary(&identity, len, 1.0).matrix.view(), 0..len, token);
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
    fn one_input_holds_every_format_at_once(blocks in 1..9usize, power in -30..60i32, seed: u64) {
        use InputFormat::*;
        let token = Random(seed).floats(32 * blocks, 2f32.powi(power));
        let (integers, factor) = quantize(&token);
        let per_token: Vec<f32> = integers.iter().map(|&n| n * (1.0 / factor)).collect();
        let per_block = token.chunks(32).flat_map(|block| {
            let max = block.iter().fold(0f32, |max, x| x.abs().max(max));
            block.iter().map(move |x| (x * (127.0 / max)).round_ties_even() * (max / 127.0))
        });
        let expected = [
            (Floats, token.clone()),
            (Int8, per_token),
            (Int8Blocks, per_block.collect()),
        ];
        for kernels in every_isa() {
            let mut input = Input::default();
            for (format, _) in &expected {
                (kernels.prepare)(&token, *format, &mut input).unwrap();
            }
            for (format, expected) in &expected {
                let mut found = vec![f32::NAN; token.len()];
                input.read(*format, &mut found);
                assert_eq!(&found, expected, "{format:?} on {}", kernels.isa);
            }
        }
    }

    #[test]
    fn each_group_has_a_scale_of_its_own(groups in 1..6usize, seed: u64) {
        let token = Random(seed).activations(groups, 128);
        let rounded = token.chunks(128).flat_map(|group| {
            let max = group.iter().fold(0f32, |max, x| x.abs().max(max));
            group.iter().map(move |x| (x * (126.0 / max)).round_ties_even() * (max / 126.0))
        });
        let expected: Vec<f32> = rounded.collect();
        for kernels in every_isa() {
            let inputs = prepare(&kernels, InputFormat::Int8Groups, &token, token.len());
            let mut found = vec![f32::NAN; token.len()];
            inputs[0].read(InputFormat::Int8Groups, &mut found);
            assert_eq!(found, expected, "{}", kernels.isa);
        }
    }

    #[test]
    fn values_that_are_not_finite_are_reported(blocks in 1..6usize, seed: u64) {
        let mut random = Random(seed);
        let ragged = 1 + random.below(32 * blocks);
        for (format, len) in [
            (InputFormat::Floats, ragged),
            (InputFormat::Int8, ragged),
            (InputFormat::Int8Blocks, 32 * blocks),
            (InputFormat::Int8Groups, 128 * blocks),
        ] {
            let mut token = random.floats(len, 1.0);
            let at = random.below(len);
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

#[test]
fn a_format_that_the_layout_cannot_take_is_refused() {
    for (layout, format) in [
        (Layout::F16, InputFormat::Int8),
        (Layout::I2s, InputFormat::Int8Blocks),
        (Layout::Q8_0, InputFormat::Floats),
        (Layout::Q8_0, InputFormat::Int8),
        (Layout::Q8_0, InputFormat::Int8Groups),
    ] {
        let matrix = Matrix::new(layout, 1, 128, 1.0, [0; 256]).unwrap();
        let error = matrix.with_input_format(format).unwrap_err();
        assert_eq!(error, MatrixError::InputFormat { layout, format });
    }
}

#[test]
#[should_panic(expected = "prepared for another matrix")]
fn a_product_refuses_inputs_in_another_format() {
    let kernels = every_isa().next().unwrap();
    let matrix = Matrix::new(Layout::Q8_0, 1, 32, 1.0, [0; 34]).unwrap();
    let inputs = prepare(&kernels, InputFormat::Int8, &[1.0; 32], 32);
    let gemv = matrix_kernels(&kernels, Layout::Q8_0).gemv;
    gemv.multiply(&matrix.view(), 0..1, &inputs, &mut [0.0], &mut Default::default());
}
