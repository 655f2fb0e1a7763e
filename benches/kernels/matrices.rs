//! Every layout's products, on the matrices of a feed-forward block.

use std::cell::LazyCell;
use std::hint::black_box;

use criterion::Criterion;
use half::f16;
use trefoil_kernels::{Aligned, InputFormat, Layout, Matrix, Scratch, Tiling, ternary};

use crate::data::{FFN, WIDTH, inputs, on_every_isa, random_bytes};

#[rustfmt::skip]
const LAYOUTS: [Layout; 32] = {
    use Layout::*;
    [
        I2s,
        Tl1(Tiling { rows: 256, cols: 128, vector_rows: 32 }),
        Tl2(Tiling { rows: 256, cols: 96, vector_rows: 32 }),
        Tq1_0, Tq2_0, Q1_0, Q2_0, Pq2_0, Ptq1_0,
        Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Iq4_Nl,
        Q2_K, Q3_K, Q4_K, Q5_K, Q6_K,
        Iq4_Xs, Iq3_S, Iq3_Xxs, Iq2_S, Iq2_Xs, Iq2_Xxs, Iq1_M, Iq1_S, Mxfp4,
        F16, Bf16, F32,
    ]
};

/// Decoding one sequence, decoding several, and reading a short prompt and a long one.
const BATCHES: [(&str, usize); 4] = [("gemv", 1), ("batch", 8), ("gemm", 64), ("tall", 128)];

fn weights(layout: Layout, rows: usize, cols: usize) -> Aligned<u8> {
    let mut random = random_bytes();
    let mut fill = |_, trits: &mut [i8]| {
        trits.iter_mut().zip(&mut random).for_each(|(trit, byte)| *trit = (byte % 3) as i8 - 1);
    };
    let bytes = match layout {
        Layout::I2s | Layout::Tl1(_) | Layout::Tl2(_) => {
            ternary::pack(layout, rows, cols, 1.0, fill).expect("it tiles")
        }
        Layout::Tq1_0 | Layout::Tq2_0 | Layout::Q2_0 | Layout::Pq2_0 | Layout::Ptq1_0 => {
            let mut trits = vec![0; rows * cols];
            let mut bytes = Vec::new();
            fill(0, &mut trits);
            ternary::pack_blocks(layout, &trits, f16::ONE, &mut bytes);
            bytes
        }
        _ => {
            // Any bytes are valid codes. A float ends on an odd byte, and with this top nibble it is
            // neither NaN nor subnormal, which could be slow.
            let (weights, bytes) = layout.block().expect("the other layouts have blocks");
            let tame =
                |(at, byte): (usize, u8)| if at % 2 == 1 { byte & 0x0f | 0x30 } else { byte };
            random.take(rows * cols / weights * bytes).enumerate().map(tame).collect()
        }
    };
    let mut aligned = Aligned::default();
    aligned.resize(bytes.len()).copy_from_slice(&bytes);
    aligned
}

pub(crate) fn benchmark(criterion: &mut Criterion) {
    for layout in LAYOUTS {
        products(criterion, layout.name(), layout, layout.input_format());
        if layout.input_formats().contains(&InputFormat::Int8Groups) {
            products(criterion, &format!("{layout}_groups"), layout, InputFormat::Int8Groups);
        }
    }
}

fn products(criterion: &mut Criterion, prefix: &str, layout: Layout, format: InputFormat) {
    for (rows, cols) in [(FFN, WIDTH), (WIDTH, FFN)] {
        let bytes = LazyCell::new(|| weights(layout, rows, cols));
        for (operation, tokens) in BATCHES {
            let name = format!("{prefix}_{operation}/{rows}x{cols}x{tokens}");
            on_every_isa(criterion, &name, rows * cols * tokens, |bencher, kernels| {
                let matrix = Matrix::new(layout, rows, cols, 1.0, &bytes[..])
                    .and_then(|matrix| matrix.with_input_format(format))
                    .expect("it fits");
                let set = kernels.for_matrix(&matrix);
                let product = match operation {
                    "gemv" => set.gemv.run,
                    "gemm" => set.gemm.run,
                    "tall" => set.tall.map_or(set.gemm, |tall| tall.gemm).run,
                    _ => set.product(tokens).run,
                };
                let inputs = inputs(kernels, format, tokens, cols);
                let mut out = vec![0.0; rows * tokens];
                let mut scratch = Scratch::default();
                bencher
                    .iter(|| product(&matrix, 0..rows, &inputs, black_box(&mut out), &mut scratch));
            });
        }
    }
}
