//! Reads a matrix a row at a time, as floats or as trits.

use half::f16;
use trefoil_kernels::{Layout, ternary};
use trefoil_load::float_decoder;
use trefoil_model::Weight;

use crate::Refusal;

/// The weights that share a scale in a [`TernaryRow`]: the smallest block of any target.
pub(crate) const GROUP: usize = 32;

/// A row as trits, with a scale for each [`GROUP`]. A two-bit source may also have +2.
pub(crate) struct TernaryRow {
    /// Its number in the input.
    pub(crate) index: usize,
    pub(crate) trits: Vec<i8>,
    pub(crate) scales: Vec<f32>,
    floats: Vec<f32>,
}

impl TernaryRow {
    pub(crate) fn new(cols: usize) -> Self {
        let scales = vec![0.0; cols.div_ceil(GROUP)];
        Self { index: 0, trits: vec![0; cols], scales, floats: vec![0.0; cols] }
    }

    pub(crate) fn read(&mut self, weight: &Weight, row: usize) -> Result<(), Refusal> {
        self.index = row;
        let layout = weight.layout();
        match layout.block() {
            None => {
                ternary::read_row(&weight.view(), row, &mut self.trits);
                self.scales.fill(weight.scale());
            }
            Some((1, _)) => self.read_from_floats(weight)?,
            Some((len, bytes)) => {
                let blocks = stored_row(weight, row).chunks_exact(bytes);
                let outputs = self.trits.chunks_mut(len).zip(self.scales.chunks_mut(len / GROUP));
                for (block, (trits, scales)) in blocks.zip(outputs) {
                    let scale = match layout {
                        Layout::Q1_0 => read_signs(block, trits),
                        _ => ternary::read_block(layout, block, trits),
                    };
                    scales.fill(scale.to_f32() * weight.scale());
                }
            }
        }
        Ok(())
    }

    /// Some ternary models are published as floats. Nothing is rounded here.
    fn read_from_floats(&mut self, weight: &Weight) -> Result<(), Refusal> {
        read_floats(weight, self.index, &mut self.floats)?;
        let outputs = self.trits.chunks_mut(GROUP).zip(&mut self.scales);
        for (floats, (trits, scale)) in self.floats.chunks(GROUP).zip(outputs) {
            let first = floats.iter().copied().find(|&float| float != 0.0).unwrap_or(0.0);
            *scale = first.abs();
            for (trit, &float) in trits.iter_mut().zip(floats) {
                if float != 0.0 && float.abs() != *scale {
                    return Err(Refusal::NotTernary { row: self.index, first, second: float });
                }
                *trit = i8::from(float > 0.0) - i8::from(float < 0.0);
            }
        }
        Ok(())
    }
}

/// Writes the weights of a Q1_0 block, and returns their scale.
fn read_signs(block: &[u8], trits: &mut [i8]) -> f16 {
    for (index, trit) in trits.iter_mut().enumerate() {
        *trit = (block[2 + index / 8] >> (index % 8) & 1) as i8 * 2 - 1;
    }
    f16::from_le_bytes([block[0], block[1]])
}

/// The bytes of a row, in a layout that has blocks.
pub(crate) fn stored_row(weight: &Weight, row: usize) -> &[u8] {
    let len = weight.row_bytes().expect("the layout has blocks");
    &weight.data()[row * len..][..len]
}

/// Reads a row of F32, F16 or BF16, which must be finite.
pub(crate) fn read_floats(weight: &Weight, row: usize, out: &mut [f32]) -> Result<(), Refusal> {
    let decode = float_decoder(weight.layout()).expect("the layout is a float's");
    decode(stored_row(weight, row), 0, out);
    out.iter_mut().for_each(|value| *value *= weight.scale());
    match out.iter().find(|weight| !weight.is_finite()) {
        Some(&weight) => Err(Refusal::NotFinite { row, weight }),
        None => Ok(()),
    }
}
