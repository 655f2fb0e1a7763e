//! Reading and writing ternary weights in each of their layouts, for loading and converting.
//!
//! Weights are -1, 0 or +1 before their scale. Packing I2_S is in [`crate::i2s`].

use std::ops::Range;

use half::f16;

use crate::matmul::block::scale_bytes;
use crate::matmul::tl::{self, Geometry};
use crate::{Layout, MatrixError, MatrixView, Scratch, Tiling, i2s};

/// The one scale of a matrix whose weights are all that scale times -1, 0 or 1, if it has one.
pub fn single_scale(matrix: &MatrixView) -> Option<f32> {
    let (len, bytes) = match matrix.layout {
        Layout::I2s | Layout::Tl1(_) | Layout::Tl2(_) => return Some(matrix.scale),
        Layout::Tq1_0 | Layout::Tq2_0 | Layout::Q2_0 | Layout::Pq2_0 | Layout::Ptq1_0 => {
            matrix.layout.block()?
        }
        _ => return None,
    };
    let mut weights = vec![0; len];
    let mut shared = None;
    for block in matrix.data.chunks_exact(bytes).take(matrix.rows * matrix.cols / len) {
        let scale = read_block(matrix.layout, block, &mut weights).to_f32();
        let is_zero = scale == 0.0 || weights.iter().all(|&weight| weight == 0);
        if !is_zero && (weights.contains(&2) || *shared.get_or_insert(scale) != scale) {
            return None;
        }
    }
    Some(shared.unwrap_or(0.0) * matrix.scale)
}

/// Writes the trits of one row of a matrix that has a [`single_scale`].
///
/// # Panics
/// If the layout is not ternary, there is no such row, or `trits` is not as long as a row.
pub fn read_row(matrix: &MatrixView, row: usize, trits: &mut [i8]) {
    assert!(row < matrix.rows && trits.len() == matrix.cols);
    match (matrix.layout, matrix.layout.block()) {
        (Layout::I2s, _) => {
            i2s::unpack(matrix.data, row * matrix.cols.next_multiple_of(i2s::RUN), trits)
        }
        (layout, Some((len, bytes))) => {
            let blocks = matrix.data[row * matrix.cols / len * bytes..].chunks_exact(bytes);
            for (trits, block) in trits.chunks_exact_mut(len).zip(blocks) {
                if read_block(layout, block, trits) == f16::ZERO {
                    trits.fill(0);
                }
            }
        }
        (_, None) => tl::read_row(matrix, row, trits),
    }
}

/// Writes the weights of `rows` of an I2_S, TL1 or TL2 matrix as floats.
pub(crate) fn expand(
    matrix: &MatrixView,
    rows: Range<usize>,
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let trits = scratch.take::<i8>(matrix.cols);
    for (row, out) in rows.zip(out.chunks_exact_mut(matrix.cols)) {
        read_row(matrix, row, trits);
        for (out, &trit) in out.iter_mut().zip(&*trits) {
            *out = f32::from(trit) * matrix.scale;
        }
    }
}

/// A TL1 tiling for any shape. It needs no padding if 32 divides both sides.
pub fn tl1_tiling(rows: usize, cols: usize) -> Tiling {
    let vector_rows = tile_rows(rows);
    let cols = [128, 64].into_iter().find(|&width| cols.is_multiple_of(width)).unwrap_or(32);
    Tiling { rows: vector_rows, cols, vector_rows }
}

/// A TL2 tiling for any shape. It needs no padding if 32 divides both sides.
pub fn tl2_tiling(rows: usize, cols: usize) -> Tiling {
    Tiling { rows: tile_rows(rows), cols: if cols < 192 { 96 } else { 192 }, vector_rows: 32 }
}

/// Short tiles keep each thread's rows together in memory.
fn tile_rows(rows: usize) -> usize {
    if rows.is_multiple_of(64) { 64 } else { 32 }
}

/// Where a file's TL1 or TL2 tensor has its f32 scale. The tensor spans 32 bytes more.
///
/// `None` if the tiling is invalid or does not divide the shape: a [`crate::Matrix`] may be padded,
/// but a tensor that bitnet.cpp writes or reads may not.
pub fn tl_scale_offset(layout: Layout, rows: usize, cols: usize) -> Option<usize> {
    let geometry = Geometry::new(layout, rows, cols)?;
    ((geometry.rows, geometry.cols) == (rows, cols)).then_some(geometry.bytes)
}

/// Builds an I2_S, TL1 or TL2 matrix from the trits that `fill` writes for each row in turn.
///
/// Where a tiling divides the shape, a TL matrix's bytes are bitnet.cpp's, scale included.
/// Elsewhere its rows and columns are padded with zeros.
pub fn pack(
    layout: Layout,
    rows: usize,
    cols: usize,
    scale: f32,
    mut fill: impl FnMut(usize, &mut [i8]),
) -> Result<Vec<u8>, MatrixError> {
    match layout {
        Layout::I2s => Ok(i2s::pack_rows(rows, cols, fill)),
        _ => tl::pack(layout, rows, cols, scale, &mut fill),
    }
}

/// Which of a block's weights one byte of codes holds: `count` of them, `step` apart.
struct ByteWeights {
    first: usize,
    step: usize,
    count: usize,
}

fn weights_of(layout: Layout, byte: usize) -> ByteWeights {
    match (layout, byte) {
        (Layout::Tq1_0, ..32) => ByteWeights { first: byte, step: 32, count: 5 },
        (Layout::Tq1_0, ..48) => ByteWeights { first: 160 + byte - 32, step: 16, count: 5 },
        (Layout::Tq1_0, _) => ByteWeights { first: 240 + byte - 48, step: 4, count: 4 },
        (Layout::Ptq1_0, ..16) => ByteWeights { first: byte, step: 16, count: 5 },
        (Layout::Ptq1_0, ..24) => ByteWeights { first: 80 + byte - 16, step: 8, count: 5 },
        (Layout::Ptq1_0, _) => ByteWeights { first: 120 + byte - 24, step: 2, count: 4 },
        (Layout::Tq2_0, _) => {
            ByteWeights { first: byte / 32 * 128 + byte % 32, step: 32, count: 4 }
        }
        _ => ByteWeights { first: 4 * byte, step: 1, count: 4 },
    }
}

struct BlockShape {
    /// The weights in a block.
    len: usize,
    bytes: usize,
    /// The two bytes of the scale come before the codes or after them.
    codes_start: usize,
}

fn block_shape(layout: Layout) -> BlockShape {
    match (layout, layout.block()) {
        (Layout::Tq1_0 | Layout::Tq2_0 | Layout::Ptq1_0, Some((len, bytes))) => {
            BlockShape { len, bytes, codes_start: 0 }
        }
        (Layout::Q2_0 | Layout::Pq2_0, Some((len, bytes))) => {
            BlockShape { len, bytes, codes_start: 2 }
        }
        _ => panic!("{layout} has no ternary blocks"),
    }
}

/// Writes the weights of one TQ1_0, TQ2_0, Q2_0, PQ2_0 or PTQ1_0 block, and returns their scale.
/// The two-bit layouts can also hold the weight +2, which is no trit.
///
/// # Panics
/// For other layouts, or if a slice is not as long as a block.
pub fn read_block(layout: Layout, block: &[u8], weights: &mut [i8]) -> f16 {
    let BlockShape { len, bytes, codes_start } = block_shape(layout);
    assert!(block.len() == bytes && weights.len() == len);
    for (index, &byte) in block[codes_start..][..bytes - 2].iter().enumerate() {
        let ByteWeights { first, step, count } = weights_of(layout, index);
        for k in 0..count {
            let code = match layout {
                Layout::Tq1_0 | Layout::Ptq1_0 => {
                    ((u16::from(byte.wrapping_mul(3u8.pow(k as u32))) * 3) >> 8) as u8
                }
                _ => byte >> (2 * k) & 3,
            };
            weights[first + k * step] = code as i8 - 1;
        }
    }
    let at = scale_bytes(layout).start;
    f16::from_le_bytes([block[at], block[at + 1]])
}

/// Appends `trits` to `out` as TQ1_0, TQ2_0, Q2_0, PQ2_0 or PTQ1_0 blocks with this scale.
///
/// # Panics
/// For other layouts, or if `trits` is not whole blocks.
pub fn pack_blocks(layout: Layout, trits: &[i8], scale: f16, out: &mut Vec<u8>) {
    let BlockShape { len, bytes, codes_start } = block_shape(layout);
    assert!(trits.len().is_multiple_of(len));
    let start = out.len();
    out.resize(start + trits.len() / len * bytes, 0);
    for (block, trits) in out[start..].chunks_exact_mut(bytes).zip(trits.chunks_exact(len)) {
        block[scale_bytes(layout)].copy_from_slice(&scale.to_le_bytes());
        for (index, byte) in block[codes_start..][..bytes - 2].iter_mut().enumerate() {
            let ByteWeights { first, step, count } = weights_of(layout, index);
            let code = |k: usize| {
                if k < count { trits[first + k * step].wrapping_add(1) as u32 & 3 } else { 0 }
            };
            *byte = match layout {
                // Five digits as a fraction of 256, rounded up so that each can be read back.
                Layout::Tq1_0 | Layout::Ptq1_0 => {
                    ((0..5).fold(0, |sum, k| 3 * sum + code(k)) * 256).div_ceil(243)
                }
                _ => (0..4).fold(0, |sum, k| sum | code(k) << (2 * k)),
            } as u8;
        }
    }
}
