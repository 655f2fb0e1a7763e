//! TL1 and TL2 for any number of tokens, straight from the stored bytes.
//!
//! Tables are built for a chunk of columns, and then serve every row. Several tokens at once share
//! the work of reading the nibbles and signs.

use std::ops::Range;

use bytemuck::{Pod, must_cast};

use super::geometry::{Geometry, Packing, SIGN_CELLS, Section};
use super::index::{ENTRY_BYTES, lut_index};
use super::{ENTRIES, VECTOR_ROWS, meanings};
use crate::matmul::tiles::TallTiles;
use crate::simd::{Bytes, Simd, in_groups};
use crate::{Input, Isa, LANES, MatrixView, Scratch};

/// Tokens share work only in fours, so cutting a batch finely costs nothing.
pub(crate) const TILES: TallTiles =
    TallTiles { rows: 640, min_rows: 320, min_tokens: 32, max_tokens: 128 };

/// The bytes of tables in a chunk, which stay in the first-level cache.
const CHUNK_BYTES: usize = 16 << 10;
/// The cells that a 16-bit sum takes before it is widened.
const SPAN: usize = 40;
const _: () = assert!(SPAN * 6 * 127 <= i16::MAX as usize && SPAN.is_multiple_of(SIGN_CELLS));
/// At least how far ahead of its reads the kernel prefetches, in bytes.
const PREFETCH: usize = 2048;

/// One token's sums for a vector of rows: the even lanes, then the odd.
type Sums = [[i32; LANES]; 2];

/// A [`Packing`] as a type. Its unit is the shortest run of bytes whose pattern repeats.
trait Cells {
    const PACKING: Packing;
    const UNIT_CELLS: usize;
    const TRITS: usize = Self::PACKING.trits();
    type Unit: Pod;

    fn cell(unit: &Self::Unit, index: usize, vector: usize) -> [u8; VECTOR_ROWS];
}

macro_rules! cells {
    ($name:ident, $count:expr, $unit:ty, |$u:ident, $index:pat_param, $vector:pat_param| $cell:expr) => {
        struct $name;

        impl Cells for $name {
            const PACKING: Packing = Packing::$name;
            const UNIT_CELLS: usize = $count;
            type Unit = $unit;

            #[inline(always)]
            fn cell($u: &$unit, $index: usize, $vector: usize) -> [u8; VECTOR_ROWS] {
                $cell
            }
        }
    };
}

cells!(Triples, SIGN_CELLS, [[u8; 32]; SIGN_CELLS], |unit, index, _| unit[index]);
cells!(Pairs, 1, [u8; 32], |unit, _, _| *unit);
cells!(SplitPairs, 2, [[u8; 16]; 4], |unit, index, _| must_cast([unit[index], unit[index + 2]]));
cells!(AlternatePairs, 1, [[u8; 32]; 2], |unit, _, vector| unit[vector % 2]);

pub(crate) fn product<S: Simd>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let geometry = Geometry::of(matrix);
    macro_rules! batches {
        ($sizes:tt) => {
            in_groups!(inputs.len(), $sizes, |first, T| {
                let out = &mut out[first * rows.len()..];
                batch::<S, T>(matrix, &geometry, rows.clone(), &inputs[first..], out, scratch);
            })
        };
    }
    if const { matches!(S::ISA, Isa::Scalar) } {
        batches!([1]);
    } else {
        batches!([4, 2, 1]);
    }
}

/// Multiplies `rows` with the first `T` inputs.
fn batch<S: Simd, const T: usize>(
    matrix: &MatrixView,
    geometry: &Geometry,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let vectors = rows.start / VECTOR_ROWS..rows.end.div_ceil(VECTOR_ROWS);
    let widest = geometry.sections().fold(0, |cells, section| section.block_cells.max(cells));
    let capacity = widest.max(CHUNK_BYTES / size_of::<[Bytes; T]>());
    let mut buffers = scratch.buffers();
    let tables = buffers.take::<[Bytes; T]>(capacity);
    // A table is built from a load of eight activations, which can pass its cell's end.
    let values = buffers.take::<i16>(6 * capacity + 8);
    let sums = buffers.take::<[Sums; T]>(vectors.len());
    bytemuck::fill_zeroes(sums);
    let mut packing = Packing::Pairs;
    for section in geometry.sections() {
        let step = capacity / section.block_cells;
        for first in (0..section.blocks).step_by(step) {
            let blocks = first..section.blocks.min(first + step);
            let tables = &mut tables[..blocks.len() * section.block_cells];
            let first_col = section.first_col + first * section.block_cols();
            let (build, sweep): (Build<T>, Sweep<T>) = match section.packing {
                Packing::Triples => (build::<S, 3, T>, sweep::<S, Triples, T>),
                Packing::Pairs => (build::<S, 2, T>, sweep::<S, Pairs, T>),
                Packing::SplitPairs => (build::<S, 2, T>, sweep::<S, SplitPairs, T>),
                Packing::AlternatePairs => (build::<S, 2, T>, sweep::<S, AlternatePairs, T>),
            };
            for t in 0..T {
                build(
                    inputs[t].int8.values.get(first_col..).unwrap_or_default(),
                    values,
                    t,
                    tables,
                );
            }
            sweep(matrix.data, *section, blocks, vectors.clone(), tables, sums);
        }
        packing = section.packing;
    }
    for t in 0..T {
        let scale = matrix.scale * inputs[t].int8.scale;
        for (row, out) in rows.clone().zip(&mut out[t * rows.len()..][..rows.len()]) {
            let lane = packing.lane(row);
            *out = sums[row / VECTOR_ROWS - vectors.start][t][lane % 2][lane / 2] as f32 * scale;
        }
    }
}

type Build<const T: usize> =
    fn(activations: &[u8], values: &mut [i16], token: usize, tables: &mut [[Bytes; T]]);
type Sweep<const T: usize> = fn(
    data: &[u8],
    section: Section,
    blocks: Range<usize>,
    vectors: Range<usize>,
    tables: &[[Bytes; T]],
    sums: &mut [[Sums; T]],
);

/// How to build a cell's tables: an entry is the sum, over a nibble's trits, of an activation times
/// a weight. For each trit, this gives the shuffle that spreads its activation over the entries,
/// and each entry's weight.
const fn recipes(trits: usize) -> [[Bytes; 2]; 3] {
    let mut all = [[[0; 2 * ENTRIES]; 2]; 3];
    let mut i = 0;
    while i < trits * 2 * ENTRIES {
        let trit = i / (2 * ENTRIES);
        let entry = i % (2 * ENTRIES);
        let byte = 2 * (entry / ENTRIES * trits + trit) as u8;
        all[trit][0][entry] = i16::from_le_bytes([byte, byte + 1]);
        all[trit][1][entry] = meanings(trits)[entry % ENTRIES][trit] as i16;
        i += 1;
    }
    must_cast(all)
}

/// Fills one token's tables from its activations, past whose end come zeros.
fn build<S: Simd, const TRITS: usize, const T: usize>(
    activations: &[u8],
    values: &mut [i16],
    token: usize,
    tables: &mut [[Bytes; T]],
) {
    S::enter(
        #[inline(always)]
        move |s| {
            let cols = tables.len() * 2 * TRITS;
            let (known, padding) = values[..cols].split_at_mut(cols.min(activations.len()));
            for (value, &activation) in known.iter_mut().zip(activations) {
                *value = (activation as i8).into();
            }
            padding.fill(0);
            let recipes = const { recipes(TRITS) };
            for (cell, tables) in tables.iter_mut().enumerate() {
                let window: &[i16; 8] =
                    values[cell * 2 * TRITS..].first_chunk().expect("spare values");
                let mut sums = s.splat_i32(0);
                for [spread, weights] in &recipes[..TRITS] {
                    let spread = s.shuffle(bytemuck::must_cast_ref(window), s.load_bytes(spread));
                    sums = s.add_i16(sums, s.mul_i16(spread, s.load_bytes(weights)));
                }
                tables[token] = s.arrange_tables(sums);
            }
        },
    );
}

/// The tables of the first `cells` cells, whose extent [`lut_index`] checks.
#[inline(always)]
fn tables_of<const T: usize>(tables: &[[Bytes; T]], cells: usize) -> &[[Bytes; T]] {
    let bytes = size_of::<[Bytes; T]>();
    let entries = 2 * ENTRIES * T;
    let last = lut_index(cells - 1, entries - 1, bytes, entries).expect("the geometry was checked");
    bytemuck::cast_slice(&tables.as_flattened().as_flattened()[..last + ENTRY_BYTES])
}

/// Adds to `sums` what some blocks of columns give some vectors of rows, in storage order.
fn sweep<S: Simd, C: Cells, const T: usize>(
    data: &[u8],
    section: Section,
    blocks: Range<usize>,
    vectors: Range<usize>,
    tables: &[[Bytes; T]],
    sums: &mut [[Sums; T]],
) {
    S::enter(
        #[inline(always)]
        move |s| {
            let section = Section { packing: C::PACKING, ..section };
            let Section { block_cells, tile_vectors, .. } = section;
            let tables = tables_of(tables, blocks.len() * block_cells);
            let block_bytes = tile_vectors * block_cells * VECTOR_ROWS;
            let lead = PREFETCH.div_ceil(block_bytes);
            for tile in vectors.start / tile_vectors..vectors.end.div_ceil(tile_vectors) {
                let first = vectors.start.max(tile * tile_vectors);
                let last = vectors.end.min((tile + 1) * tile_vectors);
                let sums = &mut sums[first - vectors.start..last - vectors.start];
                for block in blocks.clone() {
                    // After this chunk's last block comes its first in the next tile.
                    let skipped =
                        if block + lead < blocks.end { 0 } else { section.blocks - blocks.len() };
                    let ahead = (lead + skipped) * block_bytes;
                    let base = (block - blocks.start) * block_cells;
                    let mut cell = 0;
                    while cell < block_cells {
                        let end = block_cells.min(cell + SPAN);
                        let tables = &tables[base + cell..base + end];
                        for (vector, sums) in (first - tile * tile_vectors..).zip(&mut *sums) {
                            let (cells, signs) = section.piece(tile, block, vector);
                            let unit = cell / C::UNIT_CELLS;
                            let at =
                                (cells + unit * size_of::<C::Unit>(), signs + unit * VECTOR_ROWS);
                            widen_into(
                                s,
                                look_up::<S, C, T>(s, data, at, vector, ahead, tables),
                                sums,
                            );
                        }
                        cell = end;
                    }
                }
            }
        },
    );
}

/// Each token's 16-bit sums over the cells and signs that start at the given bytes.
#[inline(always)]
fn look_up<S: Simd, C: Cells, const T: usize>(
    s: S,
    data: &[u8],
    (cells, signs): (usize, usize),
    vector: usize,
    ahead: usize,
    tables: &[[Bytes; T]],
) -> [S::Ints; T] {
    let count = tables.len() / C::UNIT_CELLS;
    let units: &[C::Unit] =
        bytemuck::cast_slice(&data[cells..cells + count * size_of::<C::Unit>()]);
    let signs: &[[u8; 32]] =
        if C::TRITS == 3 { &data[signs..].as_chunks().0[..count] } else { &[] };
    let mut sums = [s.splat_i32(0); T];
    for (i, (unit, tables)) in units.iter().zip(tables.chunks_exact(C::UNIT_CELLS)).enumerate() {
        for line in 0..size_of::<C::Unit>().div_ceil(64) {
            s.prefetch(std::ptr::from_ref(unit).cast::<u8>().wrapping_add(ahead + 64 * line));
        }
        let mut flags = s.splat_i32(0);
        if C::TRITS == 3 {
            s.prefetch(signs[i].as_ptr().wrapping_add(ahead / SIGN_CELLS));
            // Rows r and r + 16 share a word, in its odd and its even bits. Each gets a copy with
            // its own signs in the odd bits.
            let [low, high]: [[u8; 16]; 2] = must_cast(signs[i]);
            let shifts = must_cast([[1i16; 8], [2; 8], [1; 8], [2; 8]]);
            flags = s.mul_i16(must_cast([low, low, high, high]), shifts);
        }
        for index in 0..C::UNIT_CELLS {
            let cell = C::cell(unit, index, vector);
            for t in 0..T {
                let mut found = s.look_up(&tables[index][t], &cell);
                for half in 0..2 {
                    if C::TRITS == 3 {
                        found[half] =
                            s.negate_where(found[half], flags, 15 - (4 * index + 2 * half) as u32);
                    }
                    sums[t] = s.add_i16(sums[t], found[half]);
                }
            }
        }
    }
    sums
}

#[inline(always)]
fn widen_into<S: Simd, const T: usize>(s: S, narrow: [S::Ints; T], sums: &mut [Sums; T]) {
    for t in 0..T {
        let halves = s.widen(narrow[t]);
        for half in 0..2 {
            sums[t][half] = must_cast(s.add_i32(must_cast(sums[t][half]), halves[half]));
        }
    }
}
