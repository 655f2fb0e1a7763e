//! TL1 and TL2 must give the bits that I2_S gives.

use std::ops::Range;

use trefoil_kernels::{
    Isa, Layout, LutIndexError, Matrix, MatrixError, Scratch, Tiling, lut_index, ternary,
};

use crate::products::*;
use crate::support::Random;

const SCALE: f32 = 0.37;

pub(crate) fn tl1(rows: usize, cols: usize, vector_rows: usize) -> Layout {
    Layout::Tl1(Tiling { rows, cols, vector_rows })
}

pub(crate) fn tl2(rows: usize, cols: usize) -> Layout {
    Layout::Tl2(Tiling { rows, cols, vector_rows: 32 })
}

pub(crate) fn pack(layout: Layout, cols: usize, scale: f32, trits: &[i8]) -> Matrix<Vec<u8>> {
    let rows = trits.len() / cols;
    let fill = |row: usize, out: &mut [i8]| out.copy_from_slice(&trits[row * cols..][..cols]);
    let bytes = ternary::pack(layout, rows, cols, scale, fill).unwrap();
    Matrix::new(layout, rows, cols, scale, bytes).unwrap()
}

fn random(rows: usize, cols: usize, tokens: usize) -> (Vec<i8>, Vec<Vec<f32>>) {
    (Random(7).trits(rows * cols), random_tokens(tokens, cols, 8))
}

fn assert_equals_i2s(
    layout: Layout,
    trits: &[i8],
    rows: Range<usize>,
    tokens: &[Vec<f32>],
    counts: impl Iterator<Item = usize> + Clone,
) {
    let cols = tokens[0].len();
    let plain = pack(Layout::I2s, cols, SCALE, trits);
    let matrix = pack(layout, cols, SCALE, trits);
    assert_eq!(matrix.check_values(), Ok(()));
    let expected = scalar_product(&plain.view(), rows.clone(), tokens);
    assert_products(&matrix.view(), rows, tokens, counts, &expected);
}

#[test]
fn any_shape_and_any_rows_equal_i2s() {
    for (rows, cols) in [(1, 1), (33, 95), (64, 192), (77, 424), (130, 1001), (96, 380)] {
        let (trits, tokens) = random(rows, cols, 7);
        let defaults = [
            Layout::Tl1(ternary::tl1_tiling(rows, cols)),
            Layout::Tl2(ternary::tl2_tiling(rows, cols)),
        ];
        let odd = [tl1(96, 8, 32), tl1(64, 4, 64), tl1(128, 1500, 64), tl2(32, 24), tl2(96, 600)];
        for layout in defaults.into_iter().chain(odd) {
            for range in [0..rows, rows / 2..rows, rows / 3..rows / 2] {
                assert_equals_i2s(layout, &trits, range, &tokens, [7].into_iter());
            }
            let matrix = pack(layout, cols, SCALE, &trits);
            let mut out = vec![f32::NAN; rows * cols];
            (kernels(Isa::best(), layout).expand)(
                &matrix.view(),
                0..rows,
                &mut out,
                &mut Scratch::default(),
            );
            assert!(
                out.iter().zip(&trits).all(|(&out, &trit)| out == f32::from(trit) * SCALE),
                "{layout:?}"
            );
        }
    }
}

#[test]
fn the_presets_tilings_equal_i2s() {
    for (layout, cols) in [
        (tl1(256, 128, 32), 1536),
        (tl1(256, 128, 64), 1536),
        (tl1(128, 64, 64), 1536),
        (tl1(128, 64, 32), 4096),
        (tl1(160, 64, 32), 8640),
        (tl1(320, 128, 64), 3200),
        (tl1(320, 64, 32), 3200),
        (tl2(256, 96), 4096),
        (tl2(128, 192), 1536),
        (tl2(160, 96), 8640),
        (tl2(320, 96), 3200),
        (tl2(128, 96), 4096),
    ] {
        let (Layout::Tl1(tiling) | Layout::Tl2(tiling)) = layout else { unreachable!() };
        let (trits, tokens) = random(2 * tiling.rows, cols, 5);
        assert!(ternary::tl_scale_offset(layout, 2 * tiling.rows, cols).is_some());
        assert_equals_i2s(
            layout,
            &trits,
            tiling.rows - 64..tiling.rows + 64,
            &tokens,
            [5].into_iter(),
        );
    }
}

#[test]
fn batches_of_1_to_70_equal_i2s() {
    let (trits, tokens) = random(40, 160, 70);
    for layout in [tl1(32, 32, 32), tl1(64, 32, 64), tl2(32, 96)] {
        assert_equals_i2s(layout, &trits, 0..40, &tokens, 1..=70);
    }
    announce_kernels(tl1(32, 32, 32));
    announce_kernels(tl2(32, 96));
}

#[test]
fn extreme_weights_do_not_overflow() {
    let trits = [[1; WIDEST], [-1; WIDEST]].concat();
    let tokens = [vec![127.0; WIDEST], vec![-127.0; WIDEST]];
    let expected = [1.0, -1.0, -1.0, 1.0].map(|sign| sign * (127 * WIDEST) as f32);
    for layout in [tl1(32, 128, 32), tl1(64, WIDEST, 64), tl2(32, 96), tl2(32, WIDEST)] {
        assert_products(
            &pack(layout, WIDEST, 1.0, &trits).view(),
            0..2,
            &tokens,
            [2].into_iter(),
            &expected,
        );
    }
}

#[test]
fn unused_indices_are_refused_and_read_no_other_table() {
    // With 128 columns, TL2 has 512 bytes of triples, 128 of signs, and then pairs.
    let cases = [(tl1(32, 32, 32), 1023, 9), (tl2(32, 96), 511, 14), (tl2(32, 96), 640, 9)];
    let tokens = random(0, 128, 1).1;
    for (layout, offset, first_unused) in cases {
        let zeros = pack(layout, 128, 1.0, &[0; 32 * 128]).data().clone();
        for code in first_unused..16 {
            for shift in [0, 4] {
                let mut bytes = zeros.clone();
                bytes[offset] = bytes[offset] & !(15 << shift) | code << shift;
                let matrix = Matrix::new(layout, 32, 128, 1.0, bytes).unwrap();
                assert_eq!(matrix.check_values(), Err(MatrixError::Code { layout, code, offset }));
                assert_products(&matrix.view(), 0..32, &tokens, [1].into_iter(), &[0.0; 32]);
            }
        }
    }
}

#[test]
fn invalid_tilings_are_refused() {
    let wide = Layout::Tl2(Tiling { rows: 64, cols: 96, vector_rows: 64 });
    let huge = [tl1(usize::MAX - 31, 64, 32), tl2(32, usize::MAX / 24 * 24)];
    let small = [tl1(0, 64, 32), tl1(64, 0, 32), tl1(64, 64, 16), tl1(96, 64, 64), tl1(64, 12, 32)];
    for layout in small.into_iter().chain(huge).chain([tl2(64, 64), wide]) {
        let found = Matrix::new(layout, 64, 192, 1.0, [0; 4096]);
        assert!(matches!(found, Err(MatrixError::Tiling { .. })), "{layout:?}");
    }
    // A tiling that does not divide the shape needs padding, which a file does not have.
    assert_eq!(ternary::tl_scale_offset(tl1(128, 64, 32), 64, 192), None);
    let found = Matrix::new(tl1(128, 64, 32), 64, 192, 1.0, [0; 3104]).err();
    assert_eq!(found, Some(MatrixError::Size { needed: 6144, found: 3104 }));
}

#[test]
fn lut_index_checks_every_argument() {
    use LutIndexError::*;
    assert_eq!(lut_index(0, 0, 32, 16), Ok(0));
    assert_eq!(lut_index(10, 15, 32, 16), Ok(350));
    assert_eq!(lut_index(1, 0, 0, 16), Err(ZeroSized { block_bytes: 0, elems_per_block: 16 }));
    assert_eq!(lut_index(1, 0, 32, 0), Err(ZeroSized { block_bytes: 32, elems_per_block: 0 }));
    assert_eq!(lut_index(1, 9, 32, 9), Err(OutsideBlock { elem_in_block: 9, elems_per_block: 9 }));
    assert_eq!(lut_index(1, 15, 31, 16), Err(PastTable { elem_in_block: 15, block_bytes: 31 }));
    for block_idx in [usize::MAX, usize::MAX / 32] {
        assert_eq!(lut_index(block_idx, 0, 32, 16), Err(Overflow { block_idx, block_bytes: 32 }));
    }
}
