//! Block formats. Expected weights come from `fixtures/blocks`, or from the format's definition.

use half::f16;
use trefoil_kernels::{InputFormat, Isa, Layout, Matrix, MatrixError, Scratch};

use crate::gguf::{self, tensor};
use crate::products::*;
use crate::support::Random;

/// Blocks, and the weights that they stand for.
struct Sample {
    layout: Layout,
    bytes: Vec<u8>,
    values: Vec<f32>,
    /// Where a block has its f16 fields.
    fields: &'static [usize],
}

macro_rules! fixture {
    ($layout:ident, $name:literal, $fields:expr) => {{
        let values = include_bytes!(concat!("../../../fixtures/blocks/", $name, ".f32"));
        Sample {
            layout: Layout::$layout,
            bytes: include_bytes!(concat!("../../../fixtures/blocks/", $name, ".bin")).to_vec(),
            values: values.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
            fields: $fields,
        }
    }};
}

/// Random blocks of a scale and then codes in order, each of which picks one of `levels`.
fn in_order(layout: Layout, levels: &[f32]) -> Sample {
    let mut random = Random(5);
    let bits = levels.len().ilog2() as usize;
    let mut bytes = Vec::new();
    let mut values = Vec::new();
    while values.len() < 1024 {
        let scale = f16::from_f32((random.below(200) as f32 - 99.5) / 5000.0);
        bytes.extend(scale.to_le_bytes());
        for _ in 2..layout.block().unwrap().1 {
            let byte = random.below(256);
            bytes.push(byte as u8);
            let codes = (0..8).step_by(bits).map(|shift| (byte >> shift) % levels.len());
            values.extend(codes.map(|code| levels[code] * scale.to_f32()));
        }
    }
    Sample { layout, bytes, values, fields: &[0] }
}

/// The tiny Bonsai's blocks, with the values that its PQ2_0 file gives the same weights.
fn ptq1_0() -> Sample {
    let values = |block: &'static [u8]| {
        let scale = f16::from_le_bytes([block[0], block[1]]).to_f32();
        let codes = block[2..].iter().flat_map(|byte| [0, 2, 4, 6].map(|bit| byte >> bit & 3));
        codes.map(move |code| (f32::from(code) - 1.0) * scale)
    };
    Sample {
        layout: Layout::Ptq1_0,
        bytes: tensor(gguf::BONSAI_PTQ1_0, "ffn_up")[..8 * 28].to_vec(),
        values: tensor(gguf::BONSAI_PQ2_0, "ffn_up").chunks(34).take(8).flat_map(values).collect(),
        fields: &[26],
    }
}

fn samples() -> [Sample; 26] {
    [
        fixture!(Tq1_0, "tq1_0", &[52]),
        fixture!(Tq2_0, "tq2_0", &[64]),
        in_order(Layout::Q1_0, &[-1.0, 1.0]),
        in_order(Layout::Q2_0, &[-1.0, 0.0, 1.0, 2.0]),
        in_order(Layout::Pq2_0, &[-1.0, 0.0, 1.0, 2.0]),
        ptq1_0(),
        fixture!(Q4_0, "q4_0", &[0]),
        fixture!(Q4_1, "q4_1", &[0, 2]),
        fixture!(Q5_0, "q5_0", &[0]),
        fixture!(Q5_1, "q5_1", &[0, 2]),
        fixture!(Q8_0, "q8_0", &[0]),
        fixture!(Iq4_Nl, "iq4_nl", &[0]),
        fixture!(Q2_K, "q2_k", &[80, 82]),
        fixture!(Q3_K, "q3_k", &[108]),
        fixture!(Q4_K, "q4_k", &[0, 2]),
        fixture!(Q5_K, "q5_k", &[0, 2]),
        fixture!(Q6_K, "q6_k", &[208]),
        fixture!(Iq4_Xs, "iq4_xs", &[0]),
        fixture!(Iq3_S, "iq3_s", &[0]),
        fixture!(Iq3_Xxs, "iq3_xxs", &[0]),
        fixture!(Iq2_S, "iq2_s", &[0]),
        fixture!(Iq2_Xs, "iq2_xs", &[0]),
        fixture!(Iq2_Xxs, "iq2_xxs", &[0]),
        fixture!(Iq1_M, "iq1_m", &[]),
        fixture!(Iq1_S, "iq1_s", &[0]),
        fixture!(Mxfp4, "mxfp4", &[]),
    ]
}

const SCALE: f32 = 0.75;

impl Sample {
    /// A matrix of the sample's blocks in random order, and its weights.
    fn matrix(&self, rows: usize, cols: usize) -> (Matrix<Vec<u8>>, Vec<f32>) {
        let (weights, size) = self.layout.block().unwrap();
        let mut random = Random(11);
        let mut bytes = Vec::new();
        let mut values = Vec::new();
        for _ in 0..rows * cols / weights {
            let block = random.below(self.bytes.len() / size);
            bytes.extend(&self.bytes[block * size..][..size]);
            values.extend(self.values[block * weights..][..weights].iter().map(|v| v * SCALE));
        }
        (Matrix::new(self.layout, rows, cols, SCALE, bytes).unwrap(), values)
    }
}

/// Checks `found` against the dot product in f64, with activations rounded in blocks of 32.
fn assert_near_formula(matrix: &Matrix<Vec<u8>>, found: f32, weights: &[f32], token: &[f32]) {
    let layout = matrix.layout();
    let mut sum = 0.0;
    let mut size = 0.0;
    for (weights, block) in weights.chunks(32).zip(token.chunks(32)) {
        let max = block.iter().fold(0f32, |max, x| max.max(x.abs()));
        for (&weight, x) in weights.iter().zip(block) {
            let rounded = f64::from((x * (127.0 / max)).round_ties_even()) * f64::from(max) / 127.0;
            sum += f64::from(weight) * rounded;
            size += (f64::from(weight) * rounded).abs();
        }
    }
    // Each of a chain's additions can be off by half a unit in the last place.
    let tolerance = size * f64::from(f32::EPSILON) * (4 + token.len() / 32) as f64;
    assert!((f64::from(found) - sum).abs() <= tolerance, "{layout}: {found} is not {sum}");
}

#[test]
fn expanding_gives_the_independent_values() {
    let mut scratch = Scratch::default();
    for sample in samples() {
        let (matrix, values) = sample.matrix(37, 512);
        for isa in Isa::supported() {
            for rows in [0..37, 36..37, 3..20, 5..5] {
                let mut out = vec![f32::NAN; rows.len() * 512];
                (kernels(isa, sample.layout).expand)(
                    &matrix.view(),
                    rows.clone(),
                    &mut out,
                    &mut scratch,
                );
                let same = out == values[rows.start * 512..rows.end * 512];
                assert!(same, "{} on {isa}, rows {rows:?}", sample.layout);
            }
        }
    }
}

/// The samples above meet only some entries. These 32,768 octets meet each 16 times on average.
#[test]
fn every_entry_of_every_codebook_has_its_independent_value() {
    for line in include_str!("../../../fixtures/blocks/codebooks.txt").lines() {
        let (name, expected) = line.split_once(' ').unwrap();
        let mut layouts = samples().into_iter().map(|sample| sample.layout);
        let layout = layouts.find(|layout| layout.name() == name).unwrap();
        let size = layout.block().unwrap().1;
        let mut state = 1u32;
        let mut bytes = vec![0; 1024 * size];
        for byte in &mut bytes {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            *byte = (state >> 24) as u8;
        }
        for block in bytes.chunks_mut(size) {
            block[..2].copy_from_slice(&f16::ONE.to_le_bytes());
        }
        let matrix = Matrix::new(layout, 1024, 256, 8.0, bytes).unwrap();
        let mut eighths = vec![0.0; 1024 * 256];
        let expand = kernels(Isa::best(), layout).expand;
        expand(&matrix.view(), 0..1024, &mut eighths, &mut Scratch::default());
        let found: i64 = (1..).zip(eighths).map(|(place, value)| place * value as i64).sum();
        assert_eq!(found.to_string(), expected, "{layout}");
    }
}

#[test]
fn products_follow_the_formula_for_any_rows() {
    for sample in samples() {
        let cols = 512 + sample.layout.block().unwrap().0;
        let (matrix, values) = sample.matrix(53, cols);
        assert_eq!(matrix.input_format(), InputFormat::Int8Blocks);
        let tokens = random_tokens(3, cols, 3);
        for rows in [0..53, 5..53, 7..40, 52..53, 9..9] {
            let expected = scalar_product(&matrix.view(), rows.clone(), &tokens);
            for (index, &found) in expected.iter().enumerate() {
                let weights = &values[(rows.start + index % rows.len()) * cols..][..cols];
                assert_near_formula(&matrix, found, weights, &tokens[index / rows.len()]);
            }
            assert_products(&matrix.view(), rows, &tokens, [3].into_iter(), &expected);
        }
    }
}

#[test]
fn batches_of_1_to_70_equal_single_tokens() {
    for sample in samples() {
        let cols = sample.layout.block().unwrap().0;
        let (matrix, _) = sample.matrix(18, cols);
        let tokens = random_tokens(70, cols, 4);
        let expected = scalar_product(&matrix.view(), 0..18, &tokens);
        assert_products(&matrix.view(), 0..18, &tokens, 1..=70, &expected);
        announce_kernels(sample.layout);
    }
}

#[test]
fn large_batches_carry_their_sums_along_long_rows() {
    for sample in samples() {
        let (matrix, _) = sample.matrix(2, 4352);
        let tokens = random_tokens(25, 4352, 6);
        let expected = scalar_product(&matrix.view(), 0..2, &tokens);
        assert_products(&matrix.view(), 0..2, &tokens, [25].into_iter(), &expected);
    }
}

#[test]
fn extreme_codes_do_not_saturate() {
    // Between them, these bytes give every format its largest and its smallest code.
    const FILLS: [u8; 4] = [0x00, 0xff, 0x80, 0x7f];
    let tokens = [vec![127.0; WIDEST], vec![-127.0; WIDEST]];
    for Sample { layout, fields, .. } in samples() {
        let (weights, size) = layout.block().unwrap();
        let rows = FILLS.map(|fill| {
            let mut block = vec![fill; size];
            for &at in fields {
                block[at..at + 2].copy_from_slice(&f16::ONE.to_le_bytes());
            }
            match layout {
                Layout::Mxfp4 => block[0] = 128,
                Layout::Iq1_M => block[55] = block[55] & 0x0f | 0x30,
                _ => {}
            }
            block.repeat(WIDEST / weights)
        });
        let matrix = Matrix::new(layout, 4, WIDEST, 1.0, rows.concat()).unwrap();
        let mut values = vec![0.0; 4 * WIDEST];
        (kernels(Isa::Scalar, layout).expand)(
            &matrix.view(),
            0..4,
            &mut values,
            &mut Scratch::default(),
        );
        let expected = scalar_product(&matrix.view(), 0..4, &tokens);
        for (index, &found) in expected.iter().enumerate() {
            assert_near_formula(
                &matrix,
                found,
                &values[index % 4 * WIDEST..][..WIDEST],
                &tokens[index / 4],
            );
        }
        assert_products(&matrix.view(), 0..4, &tokens, [2].into_iter(), &expected);
    }
}

#[test]
fn scales_that_are_not_finite_are_refused() {
    for Sample { layout, bytes, fields, .. } in samples() {
        assert_eq!(Matrix::new(layout, 2, 512, 1.0, &bytes).unwrap().check_values(), Ok(()));
        let offset = bytes.len() - layout.block().unwrap().1;
        for at in fields {
            let mut bytes = bytes.clone();
            bytes[offset + at..][..2].copy_from_slice(&f16::INFINITY.to_le_bytes());
            let found = Matrix::new(layout, 2, 512, 1.0, bytes).unwrap().check_values();
            assert_eq!(
                found,
                Err(MatrixError::BlockScale { scale: f32::INFINITY, offset }),
                "{layout}"
            );
        }
    }
}

#[test]
fn scales_that_are_no_plain_f16_are_checked_too() {
    for layout in [Layout::Mxfp4, Layout::Iq1_M] {
        let (weights, size) = layout.block().unwrap();
        let bytes = [vec![0xbf; size], vec![0xff; size]].concat();
        let found = Matrix::new(layout, 2, weights, 1.0, bytes).unwrap().check_values();
        assert!(matches!(found, Err(MatrixError::BlockScale { offset, .. }) if offset == size));
    }
}
