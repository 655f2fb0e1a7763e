//! TL1 and TL2: ternary weights as indices into tables of activation sums.
//!
//! Two trits have 9 combinations. Three have 27, or 14 and a sign. So a nibble picks a ready-made
//! sum, and one shuffle does so for 32 rows at once. The tables hold exact 16-bit sums, which
//! makes the results the same bits as those of I2_S.
//!
//! The unit of storage is a *cell*: one byte, and so two lookups, for each of 32 rows.

mod codec;
mod geometry;
mod index;
mod product;

pub(crate) use codec::{check_indices, pack, read_row};
pub(crate) use geometry::Geometry;
pub use index::{LutIndexError, lut_index};
pub(crate) use product::{TILES, product};

/// The rows in a vector of 16-bit lanes.
const VECTOR_ROWS: usize = 32;

/// The entries in a table: one for each value of a nibble.
const ENTRIES: usize = 16;

/// The `trits` weights, two or three, that each nibble stands for. Unused nibbles stand for zeros.
const fn meanings(trits: usize) -> [[i8; 3]; ENTRIES] {
    let mut all = [[0; 3]; ENTRIES];
    let mut nibble = 0;
    while nibble < used_entries(trits) {
        let n = nibble as i8;
        all[nibble as usize] = match trits {
            2 => [n / 3 - 1, n % 3 - 1, 0],
            _ => [(n + 13) / 9 - 1, (n + 13) / 3 % 3 - 1, (n + 13) % 3 - 1],
        };
        nibble += 1;
    }
    all
}

const fn used_entries(trits: usize) -> u8 {
    if trits == 2 { 9 } else { 14 }
}
