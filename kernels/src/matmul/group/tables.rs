//! Groups for many tokens, by [`sum_tables`]: each quad is one lookup. Tokens lie in the lanes
//! here, so a row's scale is the one that is broadcast.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, must_cast};

use super::panel::{Decoder, Stored};
use super::{Packing, QUADS, add_scaled, gemm};
use crate::matmul::block::sixteen_rows;
use crate::matmul::input::GROUP_LEN;
use crate::matmul::sum_tables::{self, ENTRY_SHIFT, TABLES, TABLES_LEN, TOKENS, Tables, Totals};
use crate::simd::{Bytes, Simd};
use crate::{Column, Input, LANES, MatrixView, Scratch};

const PASSES: usize = QUADS / TABLES;
/// The groups that are decoded together: about a cache line of each row.
const SPAN: usize = 2;

/// One pass's offsets for 16 rows. A lane holds those into two tables.
type Offsets = [[u32; LANES]; TABLES / 2];

/// One group of 16 rows, ready for lookups.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Indexed {
    passes: [Offsets; PASSES],
    scales: Column,
}

pub(crate) fn product<S: Simd, P: Packing>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    if !with_trits::<S>(&Decoder::new::<S, P>(), matrix, rows.clone(), inputs, out, scratch) {
        gemm::<S, S, P>(matrix, rows, inputs, out, scratch);
    }
}

/// Gives up, and returns `false`, at the first group that has the weight +2 or two scales.
#[inline(never)]
fn with_trits<S: Simd>(
    decoder: &Decoder,
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) -> bool {
    if rows.is_empty() {
        return true;
    }
    let groups = matrix.cols / GROUP_LEN;
    let stride = groups * decoder.bytes;
    let vectors = rows.len().div_ceil(LANES);
    let height = vectors * LANES;
    let mut buffers = scratch.buffers();
    let spare = buffers.take::<u8>(LANES * stride);
    let indexed = buffers.take::<Indexed>(SPAN * vectors);
    // Their 32 bits are floats here.
    let totals = buffers.take::<Totals>(inputs.len().div_ceil(TOKENS) * height);
    let (tables, partials) =
        buffers.take(TABLES_LEN + height).split_first_chunk_mut().expect("the tables fit");
    bytemuck::fill_zeroes(totals);

    let mut stored = [Stored::zeroed(); SPAN];
    for first_group in (0..groups).step_by(SPAN) {
        let stored = &mut stored[..SPAN.min(groups - first_group)];
        for (vector, first_row) in rows.clone().step_by(LANES).enumerate() {
            let weights = sixteen_rows(matrix.data, stride, first_row, spare);
            let weights = &weights[first_group * decoder.bytes..];
            if !(decoder.unpack)(weights, stride, 2 * LANES * stride, stored) {
                return false;
            }
            for (group, stored) in stored.iter().enumerate() {
                if !index::<S>(stored, &mut indexed[group * vectors + vector]) {
                    return false;
                }
            }
        }
        for (inputs, totals) in inputs.chunks(TOKENS).zip(totals.chunks_exact_mut(height)) {
            for (group, indexed) in (first_group..groups).zip(indexed.chunks_exact(vectors)) {
                let x = inputs.iter().map(|input| &input.groups(decoder.transposed)[group]);
                let columns =
                    sum_tables::transpose::<S, GROUP_LEN>(x.clone().map(|x| &x.values[..]));
                let mut scales = [[0.0; LANES]; 2];
                scales.as_flattened_mut().iter_mut().zip(x).for_each(|(scale, x)| *scale = x.scale);
                for pass in 0..PASSES {
                    sum_tables::build::<S>(&columns[4 * TABLES * pass..], 4, 1, tables);
                    let look_up = match pass {
                        0 => look_up::<S, true, false>,
                        _ if pass + 1 < PASSES => look_up::<S, false, false>,
                        _ => look_up::<S, false, true>,
                    };
                    look_up(tables, indexed, pass, &scales, partials, totals);
                }
            }
        }
    }
    for (totals, out) in totals.chunks_exact(height).zip(out.chunks_mut(TOKENS * rows.len())) {
        sum_tables::write::<S>(
            totals,
            rows.len(),
            out,
            #[inline(always)]
            |s, _, sums| s.mul(must_cast(sums), s.splat(matrix.scale)),
        );
    }
    true
}

/// Turns each quad into its offset in a table, and returns whether all the weights are trits.
fn index<S: Simd>(stored: &Stored, out: &mut Indexed) -> bool {
    S::enter(
        #[inline(always)]
        move |s| {
            let zero = s.splat_i32(0);
            let mut successors = zero;
            let words = out.passes.as_flattened_mut();
            for (quads, word) in stored.codes.as_chunks::<2>().0.iter().zip(words) {
                let mut offsets = zero;
                for half in 0..2 {
                    let codes = s.load_bytes(&quads[half]);
                    let index = s.dot_finish(s.dot_step(zero, codes, s.splat_quad([27, 9, 3, 1])));
                    offsets = s.or(offsets, s.shl(index, 16 * half as u32 + ENTRY_SHIFT));
                    successors = s.or(successors, s.add_i8(codes, s.splat_quad([1; 4])));
                }
                *word = must_cast(offsets);
            }
            out.scales = stored.scales[0];
            // Only the code 3 is followed by 4.
            s.is_zero(s.and(successors, s.splat_quad([4; 4])))
        },
    )
}

/// Adds one entry of each table to every row's 16-bit sum, which a group's last pass scales.
fn look_up<S: Simd, const FIRST: bool, const LAST: bool>(
    tables: &Tables,
    indexed: &[Indexed],
    pass: usize,
    input_scales: &[Column; 2],
    partials: &mut [Bytes],
    totals: &mut [Totals],
) {
    S::enter(
        #[inline(always)]
        move |s| {
            let x_scales = [s.load(&input_scales[0]), s.load(&input_scales[1])];
            let partials = partials.as_chunks_mut::<LANES>().0;
            let totals = totals.as_chunks_mut::<LANES>().0;
            for ((indexed, partials), totals) in indexed.iter().zip(partials).zip(totals) {
                let offsets = &indexed.passes[pass];
                for row in 0..LANES {
                    let sum = if FIRST { s.splat_i32(0) } else { s.load_bytes(&partials[row]) };
                    let sum = sum_tables::add_entries(s, sum, tables, |table| {
                        (offsets[table / 2][row] >> (table % 2 * 16)) as u16
                    });
                    if LAST {
                        let dots = s.widen(sum);
                        let scale = indexed.scales[row];
                        for (half, total) in totals[row].iter_mut().enumerate() {
                            let sums = must_cast(*total);
                            *total =
                                must_cast(add_scaled(s, sums, dots[half], x_scales[half], scale));
                        }
                    } else {
                        partials[row] = s.to_bytes(sum);
                    }
                }
            }
        },
    );
}
