//! I2_S for many tokens, by [`sum_tables`]: each byte of weights is one lookup.

use std::ops::Range;

use super::{RUN, RUN_BYTES, digits, row_bytes};
use crate::matmul::sum_tables::{self, ENTRY_SHIFT, TABLES, TABLES_LEN, TOKENS, Tables, Totals};
use crate::simd::{Bytes, Simd};
use crate::{Input, LANES, MatrixView, Scratch};

/// The bytes of a row whose lookups fit in 16 bits: 64 × 4 × 127 < 2¹⁵.
const SPAN: usize = 2 * RUN_BYTES;

/// A row's offsets into the even tables of a pass, and into the odd. Loads are what bounds the
/// lookups, so four come in one.
type Offsets = [u64; 2];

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
    let mut buffers = scratch.buffers();
    let offsets = buffers.take::<Offsets>(height * SPAN / TABLES);
    let vectors = buffers.take::<Bytes>(TABLES_LEN + height);
    let totals = buffers.take::<Totals>(groups * height);
    let (tables, partials) = vectors.split_first_chunk_mut().expect("the tables fit");
    totals.fill([[0; _]; 2]);

    for first in (0..stride).step_by(SPAN) {
        let passes = SPAN.min(stride - first) / TABLES;
        index::<S>(&matrix.data[rows.start * stride + first..], stride, rows.len(), offsets);
        for (inputs, totals) in inputs.chunks(TOKENS).zip(totals.chunks_exact_mut(height)) {
            let values = inputs.iter().map(|input| &input.int8.values[4 * first..]);
            let columns = sum_tables::transpose::<S, { 4 * SPAN }>(values);
            for (pass, offsets) in offsets.chunks_exact(height).take(passes).enumerate() {
                let byte = pass * TABLES;
                let column = byte / RUN_BYTES * RUN + byte % RUN_BYTES;
                sum_tables::build::<S>(&columns[column..], 1, RUN_BYTES, tables);
                match pass {
                    0 => look_up::<S, true, false>(tables, offsets, partials, totals),
                    _ if pass + 1 < passes => {
                        look_up::<S, false, false>(tables, offsets, partials, totals)
                    }
                    _ => look_up::<S, false, true>(tables, offsets, partials, totals),
                }
            }
        }
    }
    for ((inputs, totals), out) in inputs
        .chunks(TOKENS)
        .zip(totals.chunks_exact(height))
        .zip(out.chunks_mut(TOKENS * rows.len()))
    {
        sum_tables::write::<S>(
            totals,
            rows.len(),
            out,
            #[inline(always)]
            |s, token, dots| {
                s.mul(s.to_floats(dots), s.splat(matrix.scale * inputs[token].int8.scale))
            },
        );
    }
}

/// Turns a span of each row into offsets, as `[pass][row]`.
fn index<S: Simd>(packed: &[u8], stride: usize, rows: usize, offsets: &mut [Offsets]) {
    let height = offsets.len() / (SPAN / TABLES);
    S::enter(
        #[inline(always)]
        move |s| {
            for row in 0..rows {
                s.prefetch(packed.as_ptr().wrapping_add((row + 16) * stride + SPAN - 1));
                let bytes = s.load_bytes(&packed[row * stride..].as_chunks().0[0]);
                let high = s.shuffle(&const { digits(9) }, s.byte_field(bytes, 4, 4));
                let low = s.shuffle(&const { digits(1) }, s.byte_field(bytes, 0, 4));
                let entries = s.add_i16(high, low);
                let mut fours = [[0; SPAN / TABLES]; 2];
                for parity in 0..2 {
                    let entries =
                        s.and(s.shr(entries, 8 * parity as u32), s.splat_i32(0x00ff_00ff));
                    fours[parity] = bytemuck::must_cast(s.shl(entries, ENTRY_SHIFT));
                }
                for pass in 0..SPAN / TABLES {
                    offsets[pass * height + row] = [fours[0][pass], fours[1][pass]];
                }
            }
        },
    );
}

/// Adds one entry of each table to every row's 16-bit sum, which a span's last pass widens.
fn look_up<S: Simd, const FIRST: bool, const LAST: bool>(
    tables: &Tables,
    offsets: &[Offsets],
    partials: &mut [Bytes],
    totals: &mut [Totals],
) {
    S::enter(
        #[inline(always)]
        move |s| {
            for ((offsets, partial), total) in offsets.iter().zip(partials).zip(totals) {
                let sum = if FIRST { s.splat_i32(0) } else { s.load_bytes(partial) };
                let sum = sum_tables::add_entries(s, sum, tables, |table| {
                    (offsets[table % 2] >> (table / 2 * 16)) as u16
                });
                if LAST {
                    for (total, dots) in total.iter_mut().zip(s.widen(sum)) {
                        *total = s.to_bytes(s.add_i32(s.load_bytes(total), dots));
                    }
                } else {
                    *partial = s.to_bytes(sum);
                }
            }
        },
    );
}
