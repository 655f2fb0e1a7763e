//! Matrices whose values are known, and their products by formula.

use std::ops::Range;

use half::{bf16, f16};
use trefoil_kernels::{LANES, Layout, Matrix};

use crate::support::{Expected, ROUNDING, Random, dot};

pub(crate) const LAYOUTS: [Layout; 4] = [Layout::I2s, Layout::F32, Layout::F16, Layout::Bf16];

pub(crate) struct KnownMatrix {
    pub(crate) matrix: Matrix<Vec<u8>>,
    /// What the bytes stand for, before the matrix's scale.
    pub(crate) values: Vec<f32>,
}

impl KnownMatrix {
    pub(crate) fn random(layout: Layout, rows: usize, cols: usize, random: &mut Random) -> Self {
        let scale = [1.0, 0.0137, -2.3][random.below(3)];
        if layout == Layout::I2s {
            return Self::ternary(&random.trits(rows * cols), cols, scale);
        }
        // The small ones are subnormal as f16.
        let weight = |_| random.float() * [1.0, 1.0, 1.0, 1e-5][random.below(4)];
        let mut values: Vec<f32> = (0..rows * cols).map(weight).collect();
        let mut bytes = Vec::new();
        for value in &mut values {
            match layout {
                Layout::F32 => bytes.extend(value.to_le_bytes()),
                Layout::F16 => {
                    let stored = f16::from_f32_const(*value);
                    bytes.extend(stored.to_le_bytes());
                    *value = stored.to_f32_const();
                }
                Layout::Bf16 => {
                    let stored = bf16::from_f32(*value);
                    bytes.extend(stored.to_le_bytes());
                    *value = stored.to_f32();
                }
                _ => unreachable!("{layout} is tested with the other layouts"),
            }
        }
        Self { matrix: Matrix::new(layout, rows, cols, scale, bytes).unwrap(), values }
    }

    /// Packs I2_S from the format's description, not with the crate's packer. Every bit that holds
    /// no weight is set, since none may matter.
    pub(crate) fn ternary(trits: &[i8], cols: usize, scale: f32) -> Self {
        let rows = trits.len() / cols;
        let stride = cols.div_ceil(128) * 32;
        let mut bytes = vec![0xff; rows * stride + 32];
        for (row, trits) in trits.chunks(cols).enumerate() {
            for (col, trit) in trits.iter().enumerate() {
                let byte = &mut bytes[row * stride + col / 128 * 32 + col % 32];
                let shift = [6, 4, 2, 0][col % 128 / 32];
                *byte = *byte & !(3 << shift) | ((trit + 1) as u8) << shift;
            }
        }
        let matrix = Matrix::new(Layout::I2s, rows, cols, scale, bytes).unwrap();
        Self { matrix, values: trits.iter().map(|&trit| trit.into()).collect() }
    }

    pub(crate) fn rows(&self, rows: Range<usize>) -> &[f32] {
        &self.values[rows.start * self.matrix.cols()..rows.end * self.matrix.cols()]
    }

    pub(crate) fn product(&self, rows: Range<usize>, tokens: &[f32]) -> Vec<Expected> {
        let cols = self.matrix.cols();
        let scale = f64::from(self.matrix.scale());
        let mut expected = Vec::new();
        for token in tokens.chunks(cols) {
            let rows = self.rows(rows.clone()).chunks(cols);
            if self.matrix.layout() == Layout::I2s {
                let (quantized, factor) = quantize(token);
                // The sum is exact. Only the two scales and the result are rounded.
                let exact = rows.map(|row| dot(row, &quantized) * scale / f64::from(factor));
                expected.extend(exact.map(|value| Expected::after_roundings(3, value)));
            } else {
                // A term is rounded along its lane, in four folds, and by the scale.
                let roundings = (cols.div_ceil(LANES) + 5) as f64;
                expected.extend(rows.map(|row| {
                    let size: f64 =
                        row.iter().zip(token).map(|(w, x)| f64::from(w * x).abs()).sum();
                    let slack = roundings * ROUNDING * size * scale.abs();
                    Expected { value: dot(row, token) * scale, slack }
                }));
            }
        }
        expected
    }
}

/// BitNet's activation quantizing. Returns the integers, and the factor that led to them.
pub(crate) fn quantize(token: &[f32]) -> (Vec<f32>, f32) {
    let factor = 127.0 / token.iter().fold(1e-5, |max, x| x.abs().max(max));
    (token.iter().map(|x| (x * factor).round_ties_even()).collect(), factor)
}
