//! Products and expansion, for I2_S and the float layouts.

use proptest::prelude::*;
use trefoil_kernels::{Layout, Matrix, MatrixError, MatrixView, Scratch, i2s};

use crate::support::*;
use crate::weights::{KnownMatrix, LAYOUTS};

fn agreed_expansion(matrix: &MatrixView, rows: std::ops::Range<usize>) -> Vec<f32> {
    same_on_every_isa(|kernels| {
        let mut out = vec![f32::NAN; rows.len() * matrix.cols()];
        let expand = matrix_kernels(kernels, matrix.layout()).expand;
        expand(matrix, rows.clone(), &mut out, &mut used_scratch(kernels));
        out
    })
}

/// Checks both products of every instruction set against the formula.
pub(crate) fn check_products(layout: Layout, cols: usize, tokens: usize, random: &mut Random) {
    // Tall enough for whole and ragged panels of 64 rows.
    let weights = KnownMatrix::random(layout, 140, cols, random);
    let rows = random.range(140);
    let values = random.activations(tokens, cols);
    let found = agreed_product(&weights.matrix.view(), rows.clone(), &values);
    assert_close(&found, &weights.product(rows, &values));
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn ternary_products_match_the_formula(cols in 1..700usize, tokens in 1..15usize, seed: u64) {
        check_products(Layout::I2s, cols, tokens, &mut Random(seed));
    }

    #[test]
    fn float_products_match_the_formula(cols in 1..100usize, tokens in 1..15usize, seed: u64) {
        for layout in [Layout::F32, Layout::F16, Layout::Bf16] {
            check_products(layout, cols, tokens, &mut Random(seed));
        }
    }

    #[test]
    fn expanding_gives_the_scaled_weights(rows in 1..9usize, cols in 1..400usize, seed: u64) {
        let mut random = Random(seed);
        for layout in LAYOUTS {
            let weights = KnownMatrix::random(layout, rows, cols, &mut random);
            let rows = random.range(rows);
            let scaled: Vec<_> =
                weights.rows(rows.clone()).iter().map(|w| w * weights.matrix.scale()).collect();
            assert_same_bits(&agreed_expansion(&weights.matrix.view(), rows), &scaled, layout.name());
        }
    }

    #[test]
    fn runs_that_straddle_rows_are_realigned(rows in 1..9usize, cols in 1..400usize, seed: u64) {
        let trits = Random(seed).trits(rows * cols);
        let file = KnownMatrix::ternary(&trits, trits.len(), 1.0);
        let bytes = i2s::pack_rows(rows, cols, |row, out| i2s::unpack(file.matrix.data(), row * cols, out));
        let matrix = Matrix::new(Layout::I2s, rows, cols, 1.0, bytes).unwrap();
        assert_eq!(matrix.check_values(), Ok(()));
        assert_same_bits(&agreed_expansion(&matrix.view(), 0..rows), &file.values, "realigned");
    }

    #[test]
    fn what_buffers_held_before_does_not_matter(rows in 1..20usize, cols in 1..300usize, seed: u64) {
        let mut random = Random(seed);
        for layout in LAYOUTS {
            let weights = KnownMatrix::random(layout, rows, cols, &mut random);
            let matrix = weights.matrix.view();
            let format = layout.input_format();
            let values = random.activations(1, cols);
            let fresh = agreed_product(&matrix, 0..rows, &values);
            for kernels in every_isa() {
                let mut inputs = prepare(&kernels, format, &[f32::MAX; 512], 512);
                (kernels.prepare)(&values, format, &mut inputs[0]).unwrap();
                for product in matrix_kernels(&kernels, layout).products() {
                    let found = multiply(&product, &matrix, 0..rows, &inputs, &mut used_scratch(&kernels));
                    assert_same_bits(&found, &fresh, &product.id.to_string());
                }
            }
        }
    }
}

#[test]
fn a_batch_of_1_to_70_equals_its_tokens_one_by_one() {
    let mut random = Random(1);
    for layout in LAYOUTS {
        let (rows, cols) = if layout == Layout::I2s { (1..18, 130) } else { (1..6, 35) };
        let weights = KnownMatrix::random(layout, rows.end, cols, &mut random);
        let matrix = weights.matrix.view();
        let values = random.activations(70, cols);
        let alone: Vec<f32> =
            values.chunks(cols).flat_map(|x| agreed_product(&matrix, rows.clone(), x)).collect();
        for kernels in every_isa() {
            let inputs = prepare(&kernels, layout.input_format(), &values, cols);
            let set = matrix_kernels(&kernels, layout);
            let mut scratch = Scratch::default();
            for (tokens, product) in
                (1..=70).flat_map(|n| set.products().map(move |product| (n, product)))
            {
                let found =
                    multiply(&product, &matrix, rows.clone(), &inputs[..tokens], &mut scratch);
                let what = format!("{} with {tokens} tokens", product.id);
                assert_same_bits(&found, &alone[..tokens * rows.len()], &what);
            }
        }
    }
}

/// A GEMM of this many tokens works by panels, up to 2048 columns, and a GEMV never does.
#[test]
fn float_panels_have_the_bits_of_single_rows() {
    let mut random = Random(4);
    for layout in [Layout::F32, Layout::F16, Layout::Bf16] {
        for (rows, cols) in [(3..70, 1), (0..81, 47), (1..18, 273), (0..2, 2048), (0..1, 2049)] {
            let weights = KnownMatrix::random(layout, rows.end, cols, &mut random);
            let guarded = Matrix::new(
                layout,
                rows.end,
                cols,
                weights.matrix.scale(),
                guarded(weights.matrix.data()),
            )
            .unwrap();
            let values = random.activations(34, cols);
            let found = agreed_product(&guarded.view(), rows.clone(), &values);
            assert_close(&found, &weights.product(rows, &values));
        }
    }
}

#[test]
fn the_largest_sums_do_not_overflow() {
    // 16-bit lanes fill up after 256 columns in a GEMM, and after 4096 in a GEMV.
    for cols in [256, 260, 2560, 4096, 4224, 6912, 8640, 14336, 23040] {
        let weights = KnownMatrix::ternary(&[vec![1; cols], vec![-1; cols]].concat(), cols, 1.0);
        let values = [vec![127.0; cols], vec![-127.0; cols]].concat();
        let sum = 127.0 * cols as f32;
        let matrix = weights.matrix.view();
        assert_eq!(agreed_product(&matrix, 0..2, &values), [sum, -sum, -sum, sum]);
        // One token has a register tile of its own.
        assert_eq!(agreed_product(&matrix, 0..2, &values[..cols]), [sum, -sum]);
        assert_eq!(agreed_product(&matrix, 0..2, &values[cols..]), [-sum, sum]);
    }
}

#[test]
fn long_rows_match_the_formula() {
    let mut random = Random(2);
    for layout in LAYOUTS {
        let weights = KnownMatrix::random(layout, 3, 8640, &mut random);
        let values = random.activations(2, 8640);
        let found = agreed_product(&weights.matrix.view(), 0..3, &values);
        assert_close(&found, &weights.product(0..3, &values));
    }
}

#[test]
fn a_bad_float_weight_spoils_its_own_row_and_no_other() {
    for (layout, one, nan) in [
        (Layout::F32, &1f32.to_le_bytes()[..], &f32::NAN.to_le_bytes()[..]),
        (Layout::F16, &[0x00, 0x3c], &[0x00, 0x7e]),
        (Layout::Bf16, &[0x80, 0x3f], &[0xc0, 0x7f]),
    ] {
        // The NaN starts row 1, where a whole vector from row 0's tail would reach it.
        let bytes = [one.repeat(19), nan.to_vec(), one.repeat(18 + 19)].concat();
        let matrix = Matrix::new(layout, 3, 19, 1.0, &bytes[..]).unwrap();
        for kernels in every_isa() {
            let inputs = prepare(&kernels, layout.input_format(), &[1.0; 19], 19);
            let gemv = matrix_kernels(&kernels, layout).gemv;
            let out = multiply(&gemv, &matrix, 0..3, &inputs, &mut Scratch::default());
            assert!(out[0] == 19.0 && out[1].is_nan() && out[2] == 19.0, "{}: {out:?}", gemv.id);
        }
    }
}

#[test]
fn bytes_that_are_no_matrix_are_refused() {
    let new = |rows, cols, scale, len| Matrix::new(Layout::I2s, rows, cols, scale, vec![0u8; len]);
    assert_eq!(new(2, 128, 1.0, 95).unwrap_err(), MatrixError::Size { needed: 96, found: 95 });
    for (rows, cols) in [(0, 128), (2, 0), (usize::MAX, 128), (1, usize::MAX)] {
        assert!(matches!(new(rows, cols, 1.0, 96), Err(MatrixError::Shape { .. })));
    }
    for scale in [f32::NAN, f32::INFINITY] {
        assert!(matches!(new(2, 128, scale, 96), Err(MatrixError::Scale(_))));
    }
    for (offset, byte) in [(0, 0xc0), (4095, 0x30), (4096, 0x0c), (6399, 0x03)] {
        let mut bytes = vec![0x66; 200 * 32 + 32];
        bytes[offset] = byte;
        let found = Matrix::new(Layout::I2s, 200, 128, 1.0, bytes).unwrap().check_values();
        assert_eq!(found, Err(MatrixError::Code { layout: Layout::I2s, code: 3, offset }));
    }
}

#[test]
fn nothing_is_read_past_the_weights() {
    let mut random = Random(3);
    for layout in LAYOUTS {
        for (rows, cols) in [(1, 1), (3, 17), (16, 128), (5, 256), (17, 300), (64, 33)] {
            let weights = KnownMatrix::random(layout, rows, cols, &mut random);
            let bytes = guarded(weights.matrix.data());
            let guarded = Matrix::new(layout, rows, cols, weights.matrix.scale(), bytes).unwrap();
            for tokens in [1, 3] {
                let values = random.activations(tokens, cols);
                let found = agreed_product(&guarded.view(), 0..rows, &values);
                assert_close(&found, &weights.product(0..rows, &values));
            }
            let unguarded = agreed_expansion(&weights.matrix.view(), 0..rows);
            assert_same_bits(&agreed_expansion(&guarded.view(), 0..rows), &unguarded, "expansion");
        }
    }
}
