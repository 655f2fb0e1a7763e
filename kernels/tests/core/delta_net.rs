//! The convolution and the recurrence, against the paper's formulas in f64.

use proptest::prelude::*;
use trefoil_kernels::delta_net::{Gates, Tap};
use trefoil_kernels::{Kernels, LANES};

use crate::support::*;

/// Each token's output, from a matrix of zeros. A token is its query, key and value.
fn by_formula(size: usize, tokens: &[f32], gates: &[Gates]) -> Vec<f64> {
    let unit = |vector: &[f32]| -> Vec<f64> {
        vector.iter().map(|&x| f64::from(x) / (dot(vector, vector) + 1e-6).sqrt()).collect()
    };
    let read = |column: &[f64], by: &[f64]| column.iter().zip(by).map(|(a, b)| a * b).sum::<f64>();
    let mut columns = vec![vec![0.0; size]; size];
    let mut outputs = Vec::new();
    for (token, gates) in tokens.chunks(3 * size).zip(gates) {
        let query = unit(&token[..size]);
        let key = unit(&token[size..2 * size]);
        for (column, &value) in columns.iter_mut().zip(&token[2 * size..]) {
            column.iter_mut().for_each(|entry| *entry *= f64::from(gates.decay));
            let delta = f64::from(gates.beta) * (f64::from(value) - read(column, &key));
            column.iter_mut().zip(&key).for_each(|(entry, key)| *entry += key * delta);
            outputs.push(read(column, &query) / (size as f64).sqrt());
        }
    }
    outputs
}

fn run(
    kernels: &Kernels,
    matrix: &mut [f32],
    tokens: &[f32],
    gates: &[Gates],
    kept: usize,
) -> Vec<f32> {
    let size = matrix.len().isqrt();
    let mut tokens = tokens.to_vec();
    let columns = tokens.as_chunks_mut().0;
    (kernels.delta_rule.run)(
        matrix.as_chunks_mut().0,
        columns,
        gates,
        kept,
        &mut used_scratch(kernels),
    );
    tokens.chunks(3 * size).flat_map(|token| &token[2 * size..]).copied().collect()
}

/// Runs `count` tokens and keeps the first `kept`, then runs the others again.
pub(crate) fn check_delta_rule(size: usize, count: usize, kept: usize, random: &mut Random) {
    let tokens = random.floats(count * 3 * size, 1.0);
    let mut share = || random.below(1001) as f32 / 1000.0;
    let gates: Vec<_> =
        (0..count).map(|_| Gates { decay: share().sqrt(), beta: share() }).collect();
    let found = same_on_every_isa(|kernels| {
        let mut matrix = vec![0.0; size * size];
        let outputs = run(kernels, &mut matrix, &tokens, &gates, kept);
        for index in kept..count {
            let token = &tokens[index * 3 * size..][..3 * size];
            let alone = run(kernels, &mut matrix, token, &gates[index..=index], 1);
            assert_same_bits(&alone, &outputs[index * size..][..size], "a token that was not kept");
        }
        outputs
    });
    // Keys have a length of 1 and the update shrinks errors, so each token adds a few roundings of
    // numbers no larger than the values.
    let slack = 8.0 * count as f64 * ROUNDING;
    let expected =
        by_formula(size, &tokens, &gates).into_iter().map(|value| Expected { value, slack });
    assert_close(&found, &expected.collect::<Vec<_>>());
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn the_delta_rule_matches_the_formula(strips in 1..6usize, count in 1..20usize, seed: u64) {
        let mut random = Random(seed);
        for kept in [0, random.below(count), count] {
            check_delta_rule(strips * LANES, count, kept, &mut random);
        }
    }

    #[test]
    fn the_convolution_matches_the_formula(
        vectors in 1..10usize, count in 1..6usize, first in 0..40usize, seed: u64,
    ) {
        let mut random = Random(seed);
        let width = first + vectors * LANES;
        let rows = random.floats(2 * count * width, 1.0);
        let taps: Vec<_> =
            rows.chunks(2 * width).map(|row| Tap { inputs: &row[..width], weights: &row[width..] }).collect();
        let found = same_on_every_isa(|kernels| {
            let mut out = vec![f32::NAN; width - first];
            (kernels.convolve)(&taps, first, &mut out);
            out
        });
        let formula = |at: usize| {
            let terms = taps.iter().map(|tap| f64::from(tap.inputs[at]) * f64::from(tap.weights[at]));
            let sum: f64 = terms.clone().sum();
            let size: f64 = terms.map(f64::abs).sum();
            Expected { value: sum / (1.0 + (-sum).exp()), slack: (count + 7) as f64 * ROUNDING * size }
        };
        assert_close(&found, &(first..width).map(formula).collect::<Vec<_>>());
    }
}

pub(crate) fn check_short_conv(width: usize, count: usize, random: &mut Random) {
    let [inputs, weights] = [(); 2].map(|()| random.floats(count * width, 1.0));
    let gate = random.floats(width, 1.0);
    let rows = inputs.chunks(width).zip(weights.chunks(width));
    let taps: Vec<_> = rows.map(|(inputs, weights)| Tap { inputs, weights }).collect();
    let found = same_on_every_isa(|kernels| {
        let mut out = vec![f32::NAN; width];
        (kernels.short_conv.run)(&taps, &gate, &mut out);
        out
    });
    let formula = |channel: usize| {
        let terms = taps.iter().map(|tap| {
            f64::from(tap.inputs[channel])
                * f64::from(tap.weights[channel])
                * f64::from(gate[channel])
        });
        let size: f64 = terms.clone().map(f64::abs).sum();
        Expected { value: terms.sum(), slack: (count + 1) as f64 * ROUNDING * size }
    };
    assert_close(&found, &(0..width).map(formula).collect::<Vec<_>>());
}
