//! Ternary products with no multiplication, for many tokens on CPUs that have no int8 dot product.
//!
//! Four trits pick one of the 81 signed sums of their four activations. A table holds each sum as a
//! vector of 32 tokens, so four weights cost one load and one add for all of them. Building a table
//! costs as much as a few hundred lookups, so this pays only on tall tiles.
//!
//! These are the steps that I2_S and the layouts of groups share.

use super::tiles::TallTiles;
use crate::LANES;
use crate::simd::{Bytes, Simd};

/// One vector of tokens is enough: all that more of them share is the rows' indices.
pub(super) const TILES: TallTiles =
    TallTiles { rows: 2560, min_rows: 640, min_tokens: TOKENS, max_tokens: 128 };

/// The tokens in a vector: token t in the low half of lane t, and token t + 16 in the high half.
pub(super) const TOKENS: usize = 2 * LANES;
/// An entry's index is its four codes as a number in base 3, the first the highest.
const ENTRIES: usize = 81;
/// The tables in use at once, which make a *pass*: about a first-level cache.
pub(super) const TABLES: usize = 8;
/// Rows keep an entry's offset in bytes, which is its index shifted this far.
pub(super) const ENTRY_SHIFT: u32 = size_of::<Bytes>().ilog2();
/// With room for any 16-bit offset into the last table, lookups need no check.
pub(super) const TABLES_LEN: usize = (TABLES - 1) * ENTRIES + (1 << 16 >> ENTRY_SHIFT) + 1;

pub(super) type Tables = [Bytes; TABLES_LEN];

/// One row's 32-bit totals, a token after the other.
pub(super) type Totals = [Bytes; 2];

/// Turns `N` activations of each token into one vector of tokens for each column.
pub(super) fn transpose<'a, S: Simd, const N: usize>(
    tokens: impl Iterator<Item = &'a [u8]>,
) -> [S::Ints; N] {
    let mut rows = [[0; N]; TOKENS];
    for (row, values) in rows.iter_mut().zip(tokens) {
        row.copy_from_slice(&values[..N]);
    }
    S::enter(
        #[inline(always)]
        |s| {
            let mut columns = [s.splat_i32(0); N];
            for (piece, columns) in columns.as_chunks_mut::<16>().0.iter_mut().enumerate() {
                let low = s.load_transposed(&rows.as_flattened()[16 * piece..], N);
                let high = s.load_transposed(&rows[LANES..].as_flattened()[16 * piece..], N);
                for word in 0..4 {
                    for byte in 0..4 {
                        let low = s.sar(s.shl(low[word], 24 - 8 * byte as u32), 24);
                        let high = s.sar(s.shl(high[word], 24 - 8 * byte as u32), 24);
                        columns[4 * word + byte] =
                            s.or(s.and(low, s.splat_i32(0xffff)), s.shl(high, 16));
                    }
                }
            }
            columns
        },
    )
}

/// Fills the tables of a pass. Trit k of table t meets the column `t × table_step + k × trit_step`.
pub(super) fn build<S: Simd>(
    columns: &[S::Ints],
    table_step: usize,
    trit_step: usize,
    tables: &mut Tables,
) {
    S::enter(
        #[inline(always)]
        move |s| {
            for (t, table) in (0..TABLES).zip(tables.as_chunks_mut::<ENTRIES>().0) {
                let mut terms = [[s.splat_i32(0); 3]; 4];
                for k in 0..4 {
                    let x = columns[t * table_step + k * trit_step];
                    // What the codes 0, 1 and 2 contribute: -x, 0 and x.
                    terms[k][0] = s.mul_i16(x, s.splat_i32(-1));
                    terms[k][2] = x;
                }
                for (high, nine) in table.as_chunks_mut::<9>().0.iter_mut().enumerate() {
                    let two = s.add_i16(terms[0][high / 3], terms[1][high % 3]);
                    for low in 0..9 {
                        nine[low] = s.to_bytes(
                            s.add_i16(s.add_i16(two, terms[2][low / 3]), terms[3][low % 3]),
                        );
                    }
                }
            }
        },
    );
}

/// Adds to a row's 16-bit sums the entry that lies at `offset` in each table.
#[inline(always)]
pub(super) fn add_entries<S: Simd>(
    s: S,
    mut sums: S::Ints,
    tables: &Tables,
    offset: impl Fn(usize) -> u16,
) -> S::Ints {
    for table in 0..TABLES {
        let entry = &tables[table * ENTRIES..].as_flattened()[usize::from(offset(table))..];
        sums = s.add_i16(sums, s.load_bytes(&entry.as_chunks().0[0]));
    }
    sums
}

/// Turns totals from `[row][token]` to `[token][row]`, for `width` rows. `finish` makes the outputs
/// of one token's totals.
pub(super) fn write<S: Simd>(
    totals: &[Totals],
    width: usize,
    out: &mut [f32],
    finish: impl Fn(S, usize, S::Ints) -> S::Floats,
) {
    let tokens = out.len() / width;
    S::enter(
        #[inline(always)]
        move |s| {
            for (first, totals) in (0..).step_by(LANES).zip(totals.as_chunks::<LANES>().0) {
                let bytes: &[u8; LANES * size_of::<Totals>()] = bytemuck::must_cast_ref(totals);
                for four in (0..tokens).step_by(4) {
                    let vectors = s.load_transposed(&bytes[4 * four..], size_of::<Totals>());
                    for (token, vector) in (four..tokens).zip(vectors) {
                        let out = &mut out[token * width..][first..width.min(first + LANES)];
                        s.store_front(finish(s, token, vector), out);
                    }
                }
            }
        },
    );
}
