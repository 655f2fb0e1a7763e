//! I2_S for many tokens, on CPUs that have no int8 dot product: it needs no multiplication.
//!
//! A byte of weights picks one of the 81 signed sums of its four activations. A table holds each
//! sum as a vector of 32 tokens, so a byte costs one load and one add for all of them. Building a
//! table costs as much as a few hundred lookups, so this pays only on tall tiles.

use std::ops::Range;

use super::{RUN, RUN_BYTES, digits, row_bytes};
use crate::matmul::tiles::TallTiles;
use crate::simd::{Bytes, Simd};
use crate::{Input, LANES, MatrixView, Scratch};

/// One vector of tokens is enough: all that more of them share is the rows' indices.
pub(crate) const TILES: TallTiles = TallTiles { rows: 1280, min_tokens: TOKENS };

/// The tokens in a vector: token t in the low half of lane t, and token t + 16 in the high half.
const TOKENS: usize = 2 * LANES;
const ENTRIES: usize = 81;
/// The tables in use at once: about a first-level cache.
const TABLES: usize = 8;
/// The bytes of a row whose lookups fit in 16 bits: 64 × 4 × 127 < 2¹⁵.
const SPAN: usize = 2 * RUN_BYTES;

pub(crate) fn product<S: Simd>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let stride = row_bytes(matrix.cols);
    let height = rows.len().next_multiple_of(LANES);
    let groups = inputs.len().div_ceil(TOKENS);
    // With room for any byte as an index into the last table, lookups need no check.
    let table_len = (TABLES - 1) * ENTRIES + 256;
    let mut buffers = scratch.buffers();
    let indices = buffers.take::<[u8; TABLES]>(height * SPAN / TABLES);
    let vectors = buffers.take::<Bytes>(table_len + height);
    let totals = buffers.take::<[Bytes; 2]>(groups * height);
    let (tables, partials) = vectors.split_at_mut(table_len);
    totals.fill([[0; _]; 2]);

    for first in (0..stride).step_by(SPAN) {
        let passes = SPAN.min(stride - first) / TABLES;
        index::<S>(&matrix.data[rows.start * stride + first..], stride, rows.len(), indices);
        for (inputs, totals) in inputs.chunks(TOKENS).zip(totals.chunks_exact_mut(height)) {
            let columns = transpose::<S>(inputs, 4 * first);
            for (pass, indices) in indices.chunks_exact(height).take(passes).enumerate() {
                build::<S>(&columns, pass * TABLES, tables);
                match pass {
                    0 => look_up::<S, true, false>(tables, indices, partials, totals),
                    _ if pass + 1 < passes => {
                        look_up::<S, false, false>(tables, indices, partials, totals)
                    }
                    _ => look_up::<S, false, true>(tables, indices, partials, totals),
                }
            }
        }
    }
    for ((inputs, totals), out) in inputs
        .chunks(TOKENS)
        .zip(totals.chunks_exact(height))
        .zip(out.chunks_mut(TOKENS * rows.len()))
    {
        write::<S>(totals, matrix.scale, inputs, out);
    }
}

/// Turns a span of each row into table indices, as `[pass][row]`.
fn index<S: Simd>(packed: &[u8], stride: usize, rows: usize, indices: &mut [[u8; TABLES]]) {
    let height = indices.len() / (SPAN / TABLES);
    S::enter(
        #[inline(always)]
        move |s| {
            for row in 0..rows {
                s.prefetch(packed.as_ptr().wrapping_add((row + 16) * stride + SPAN - 1));
                let bytes = s.load_bytes(&packed[row * stride..].as_chunks().0[0]);
                let high = s.shuffle(&const { digits(9) }, s.byte_field(bytes, 4, 4));
                let low = s.shuffle(&const { digits(1) }, s.byte_field(bytes, 0, 4));
                for (pass, eight) in
                    s.to_bytes(s.add_i16(high, low)).as_chunks().0.iter().enumerate()
                {
                    indices[pass * height + row] = *eight;
                }
            }
        },
    );
}

/// A span's activations, from column `first`, as one vector of tokens for each column.
fn transpose<S: Simd>(inputs: &[Input], first: usize) -> [S::Ints; 4 * SPAN] {
    let mut rows = [[0; 4 * SPAN]; TOKENS];
    for (row, input) in rows.iter_mut().zip(inputs) {
        row.copy_from_slice(&input.int8.values[first..][..4 * SPAN]);
    }
    S::enter(
        #[inline(always)]
        |s| {
            let mut columns = [s.splat_i32(0); 4 * SPAN];
            for (piece, columns) in columns.as_chunks_mut::<16>().0.iter_mut().enumerate() {
                let low = s.load_transposed(&rows.as_flattened()[16 * piece..], 4 * SPAN);
                let high = s.load_transposed(&rows[LANES..].as_flattened()[16 * piece..], 4 * SPAN);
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

/// Fills the tables for the span's bytes from `first` on.
fn build<S: Simd>(columns: &[S::Ints; 4 * SPAN], first: usize, tables: &mut [Bytes]) {
    S::enter(
        #[inline(always)]
        move |s| {
            for (byte, table) in (first..first + TABLES).zip(tables.as_chunks_mut::<ENTRIES>().0) {
                let mut terms = [[s.splat_i32(0); 3]; 4];
                for quarter in 0..4 {
                    let x =
                        columns[byte / RUN_BYTES * RUN + byte % RUN_BYTES + quarter * RUN_BYTES];
                    // What the codes 0, 1 and 2 contribute: -x, 0 and x.
                    terms[quarter][0] = s.mul_i16(x, s.splat_i32(-1));
                    terms[quarter][2] = x;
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

/// Adds one entry of each table to every row's 16-bit sum, which a span's last pass widens.
fn look_up<S: Simd, const FIRST: bool, const LAST: bool>(
    tables: &[Bytes],
    indices: &[[u8; TABLES]],
    partials: &mut [Bytes],
    totals: &mut [[Bytes; 2]],
) {
    S::enter(
        #[inline(always)]
        move |s| {
            let tables = &tables[..(TABLES - 1) * ENTRIES + 256];
            for ((indices, partial), total) in indices.iter().zip(partials).zip(totals) {
                let mut sum = if FIRST { s.splat_i32(0) } else { s.load_bytes(partial) };
                for table in 0..TABLES {
                    sum = s.add_i16(
                        sum,
                        s.load_bytes(&tables[table * ENTRIES + usize::from(indices[table])]),
                    );
                }
                if LAST {
                    total[0] =
                        s.to_bytes(s.add_i32(s.load_bytes(&total[0]), s.sar(s.shl(sum, 16), 16)));
                    total[1] = s.to_bytes(s.add_i32(s.load_bytes(&total[1]), s.sar(sum, 16)));
                } else {
                    *partial = s.to_bytes(sum);
                }
            }
        },
    );
}

/// Scales one group's totals, and turns them from `[row][token]` to `[token][row]`.
fn write<S: Simd>(totals: &[[Bytes; 2]], scale: f32, inputs: &[Input], out: &mut [f32]) {
    let width = out.len() / inputs.len();
    S::enter(
        #[inline(always)]
        move |s| {
            for (first, totals) in (0..).step_by(LANES).zip(totals.as_chunks::<LANES>().0) {
                let bytes: &[u8; LANES * 4 * TOKENS] = bytemuck::must_cast_ref(totals);
                for (four, inputs) in inputs.chunks(4).enumerate() {
                    let dots = s.load_transposed(&bytes[16 * four..], 4 * TOKENS);
                    for (t, input) in inputs.iter().enumerate() {
                        let values = s.mul(s.to_floats(dots[t]), s.splat(scale * input.int8.scale));
                        s.store_front(
                            values,
                            &mut out[(4 * four + t) * width..][first..width.min(first + LANES)],
                        );
                    }
                }
            }
        },
    );
}
