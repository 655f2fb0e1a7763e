//! TL1 and TL2, a row at a time: reading, packing and checking.

use super::geometry::{Geometry, Packing, SIGN_CELLS};
use super::{VECTOR_ROWS, meanings, used_entries};
use crate::{Layout, MatrixError, MatrixView};

/// What follows the weights in a file: the scale, and padding.
const TRAILER_BYTES: usize = 32;

/// Where one row's part of a cell is stored.
struct Place {
    first_col: usize,
    byte: usize,
    /// For triples, a byte and the bit in it that negates the first. The second's is two lower.
    sign: Option<(usize, usize)>,
}

/// Visits a row's cells in column order.
#[inline(always)]
fn for_each_cell(geometry: &Geometry, row: usize, mut visit: impl FnMut(Place)) {
    for section in geometry.sections() {
        let packing = section.packing;
        let tile = row / VECTOR_ROWS / section.tile_vectors;
        let vector = row / VECTOR_ROWS % section.tile_vectors;
        for block in 0..section.blocks {
            let (cells, signs) = section.piece(tile, block, vector);
            let first_col = section.first_col + block * section.block_cols();
            for cell in 0..section.block_cells {
                let bit = 15 - 4 * (cell % SIGN_CELLS) - row / 16 % 2;
                let word = signs + cell / SIGN_CELLS * VECTOR_ROWS + 2 * (row % 16);
                visit(Place {
                    first_col: first_col + cell * 2 * packing.trits(),
                    byte: cells + packing.byte(row, cell),
                    sign: (packing == Packing::Triples).then_some((word + bit / 8, bit % 8)),
                });
            }
        }
    }
}

/// Writes a row's weights, one for each of the matrix's columns.
pub(crate) fn read_row(matrix: &MatrixView, row: usize, trits: &mut [i8]) {
    const PAIRS: [[i8; 3]; 16] = meanings(2);
    const TRIPLES: [[i8; 3]; 16] = meanings(3);
    for_each_cell(&Geometry::of(matrix), row, |place| {
        let byte = usize::from(matrix.data[place.byte]);
        let mut cell = [0; 6];
        for (half, nibble) in [byte >> 4, byte & 15].into_iter().enumerate() {
            if let Some((at, bit)) = place.sign {
                let sign = 1 - 2 * (matrix.data[at] >> (bit - 2 * half) & 1) as i8;
                cell[3 * half..][..3].copy_from_slice(&TRIPLES[nibble].map(|trit| trit * sign));
            } else {
                cell[2 * half..][..2].copy_from_slice(&PAIRS[nibble][..2]);
            }
        }
        // The next cell overwrites the two zeros after a cell of pairs.
        let rest = trits.get_mut(place.first_col..).unwrap_or_default();
        match rest.first_chunk_mut() {
            Some(whole) => *whole = cell,
            None => rest.copy_from_slice(&cell[..rest.len()]),
        }
    });
}

/// Builds a tensor's bytes, with its scale, from the trits that `fill` writes for each row.
pub(crate) fn pack(
    layout: Layout,
    rows: usize,
    cols: usize,
    scale: f32,
    fill: &mut dyn FnMut(usize, &mut [i8]),
) -> Result<Vec<u8>, MatrixError> {
    let geometry =
        Geometry::new(layout, rows, cols).ok_or(MatrixError::shape(layout, rows, cols))?;
    let mut out = vec![0; geometry.bytes + TRAILER_BYTES];
    out[geometry.bytes..][..4].copy_from_slice(&scale.to_le_bytes());
    let mut trits = vec![0; geometry.cols];
    for row in 0..geometry.rows {
        if row < rows {
            fill(row, &mut trits[..cols]);
        } else {
            trits.fill(0);
        }
        for_each_cell(&geometry, row, |place| {
            let trit = |i: usize| trits[place.first_col + i].signum();
            let nibbles = [0, 1].map(|half| match place.sign {
                Some((at, bit)) => {
                    let value = 9 * trit(3 * half) + 3 * trit(3 * half + 1) + trit(3 * half + 2);
                    out[at] |= u8::from(value < 0) << (bit - 2 * half);
                    value.unsigned_abs()
                }
                None => (3 * trit(2 * half) + trit(2 * half + 1) + 4) as u8,
            });
            out[place.byte] = nibbles[0] << 4 | nibbles[1];
        });
    }
    Ok(out)
}

/// Refuses the nibbles that stand for no weights.
pub(crate) fn check_indices(matrix: &MatrixView) -> Result<(), MatrixError> {
    const STRIDE: usize = 4096;
    let larger = |byte: u8| (byte >> 4).max(byte & 15);
    for section in Geometry::of(matrix).sections() {
        let limit = used_entries(section.packing.trits());
        // Folding a stride at a time, with no early exit, lets the scan run at memory speed.
        for (index, stride) in matrix.data[section.start..section.end].chunks(STRIDE).enumerate() {
            if stride.iter().fold(0, |max, &byte| larger(byte).max(max)) >= limit {
                let within = stride.iter().take_while(|&&byte| larger(byte) < limit).count();
                let code = larger(stride[within]);
                let offset = section.start + index * STRIDE + within;
                return Err(MatrixError::Code { layout: matrix.layout, code, offset });
            }
        }
    }
    Ok(())
}
