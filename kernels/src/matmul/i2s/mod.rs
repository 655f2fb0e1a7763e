//! I2_S: ternary weights, four to a byte, with one scale.
//!
//! Weights come in runs of 128, in 32 bytes. Byte j holds weights j, j + 32, j + 64 and j + 96,
//! from its high bits down, each as the code `trit + 1`. Codes are unsigned, as dot-product
//! instructions want them; subtracting the activations' sum once a row undoes the `+ 1`.
//!
//! A [`crate::Matrix`] starts each row on a run, and ends in 32 spare bytes, where a file keeps the
//! scale. That is a file's tensor as it is, unless its rows are no multiple of 128 long: then runs
//! straddle rows, and [`unpack`] and [`pack_rows`] realign them.

pub mod columns;
mod gemm;
mod gemv;
#[cfg(target_arch = "x86_64")]
pub(crate) mod mixed;
mod some_rows;
pub(crate) mod tables;

pub(crate) use gemm::gemm;
pub(crate) use gemv::{GEMV_MAX_TOKENS, gemv};
pub use some_rows::SomeRows;
pub(crate) use some_rows::some_rows;

use crate::{Layout, MatrixError, MatrixView};

/// The weights in a run.
pub const RUN: usize = 128;
const RUN_BYTES: usize = RUN / 4;
const TRAILER_BYTES: usize = 32;

fn row_bytes(cols: usize) -> usize {
    cols.div_ceil(RUN) * RUN_BYTES
}

pub(crate) fn byte_len(rows: usize, cols: usize) -> Option<usize> {
    rows.checked_mul(row_bytes(cols))?.checked_add(TRAILER_BYTES)
}

/// Reads `trits.len()` trits from a sequence of runs, starting at weight `first`.
pub fn unpack(runs: &[u8], first: usize, trits: &mut [i8]) {
    let mut at = first;
    let mut rest = trits;
    while !rest.is_empty() {
        let (quarter, later) = rest.split_at_mut(rest.len().min(RUN_BYTES - at % RUN_BYTES));
        let bytes = &runs[at / RUN * RUN_BYTES + at % RUN_BYTES..][..quarter.len()];
        let shift = 6 - 2 * (at % RUN / RUN_BYTES);
        for (trit, byte) in quarter.iter_mut().zip(bytes) {
            *trit = (byte >> shift & 3) as i8 - 1;
        }
        at += bytes.len();
        rest = later;
    }
}

/// Appends `trits` to `out` as runs, padding the last with zeros.
pub fn pack(trits: &[i8], out: &mut Vec<u8>) {
    for piece in trits.chunks(RUN) {
        let mut run = [0; RUN];
        run[..piece.len()].copy_from_slice(piece);
        let code = |j: usize| run[j].wrapping_add(1) as u8 & 3;
        out.extend(
            (0..RUN_BYTES)
                .map(|j| code(j) << 6 | code(j + 32) << 4 | code(j + 64) << 2 | code(j + 96)),
        );
    }
}

/// Builds a matrix's bytes from the trits that `fill` writes for each row.
pub fn pack_rows(rows: usize, cols: usize, mut fill: impl FnMut(usize, &mut [i8])) -> Vec<u8> {
    let mut out = Vec::with_capacity(rows * row_bytes(cols) + TRAILER_BYTES);
    let mut trits = vec![0; cols];
    for row in 0..rows {
        fill(row, &mut trits);
        pack(&trits, &mut out);
    }
    out.extend([0; TRAILER_BYTES]);
    out
}

/// Refuses the code 3, which is no trit.
pub(crate) fn check_codes(matrix: &MatrixView) -> Result<(), MatrixError> {
    const STRIDE: usize = 4096;
    let threes = |byte: u8| byte & byte >> 1 & 0x55;
    let codes = &matrix.data[..matrix.rows * row_bytes(matrix.cols)];
    // Folding a stride at a time, with no early exit, lets the scan run at memory speed.
    for (index, stride) in codes.chunks(STRIDE).enumerate() {
        if stride.iter().fold(0, |found, &byte| found | threes(byte)) != 0 {
            let within = stride.iter().take_while(|&&byte| threes(byte) == 0).count();
            return Err(MatrixError::Code {
                layout: Layout::I2s,
                code: 3,
                offset: index * STRIDE + within,
            });
        }
    }
    Ok(())
}

/// The base-3 value of a nibble's two codes, times `factor`. A 3, which a row's padding may hold,
/// counts as 2, so that it cannot carry into its neighbour.
const fn digits(factor: u8) -> [u8; 16] {
    let mut table = [0; 16];
    let mut nibble = 0;
    while nibble < 16 {
        let high = nibble / 4;
        let low = nibble % 4;
        table[nibble as usize] = ((high - high / 3) * 3 + low - low / 3) * factor;
        nibble += 1;
    }
    table
}
