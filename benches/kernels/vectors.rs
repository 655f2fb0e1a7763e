//! What each token goes through between the matrices.

use std::hint::black_box;

use criterion::Criterion;
use trefoil_kernels::{Activation, Input, InputFormat, RopePairing};

use crate::data::{FFN, HEAD_SIZE, WIDTH, floats, on_every_isa};

pub(crate) fn benchmark(criterion: &mut Criterion) {
    for len in [WIDTH, FFN] {
        // With gains of 1, normalizing in place again and again keeps the values in range.
        let mut values = floats(len);
        let gains = vec![1.0; len];
        on_every_isa(criterion, &format!("rms_norm/{len}"), len, |bencher, kernels| {
            bencher
                .iter(|| (kernels.rms_norm)(black_box(&mut values), &gains, 1e-5).expect("finite"));
        });
        for (name, format) in [("int8", InputFormat::Int8), ("blocks", InputFormat::Int8Blocks)] {
            on_every_isa(criterion, &format!("quantize_{name}/{len}"), len, |bencher, kernels| {
                let mut input = Input::default();
                bencher.iter(|| {
                    (kernels.prepare)(&values, format, black_box(&mut input)).expect("finite")
                });
            });
        }
    }

    let gate_and_up = floats(2 * FFN);
    let mut out = vec![0.0; FFN];
    let (gate, up) = gate_and_up.split_at(FFN);
    for (name, activation) in [
        ("relu2", Activation::SquaredRelu),
        ("silu", Activation::Silu),
        ("gelu", Activation::GeluTanh),
    ] {
        on_every_isa(criterion, &format!("gate_{name}/{FFN}"), FFN, |bencher, kernels| {
            bencher.iter(|| (kernels.gate)(activation, gate, up, black_box(&mut out)));
        });
    }

    let angles = floats(HEAD_SIZE / 2);
    let rotation: Vec<_> =
        [f32::cos, f32::sin].iter().flat_map(|part| angles.iter().copied().map(part)).collect();
    for (name, pairing) in
        [("adjacent", RopePairing::Adjacent), ("half_split", RopePairing::HalfSplit)]
    {
        on_every_isa(criterion, &format!("rope_{name}/{WIDTH}"), WIDTH, |bencher, kernels| {
            let mut heads = floats(WIDTH);
            bencher.iter(|| (kernels.rope)(pairing, black_box(&mut heads), HEAD_SIZE, &rotation));
        });
    }
}
