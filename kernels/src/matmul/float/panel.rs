//! Float weights for many tokens, with a row in each lane.
//!
//! With a chain in each lane, every output ends in a sum across lanes, which costs a short row
//! dearly. Here the 16 chains take turns instead, and whole vectors fold, in the same order.

use std::ops::Range;

use bytemuck::must_cast;

use super::{Element, row, zero_padded};
use crate::simd::{Simd, in_groups};
use crate::{Aligned, Column, Input, LANES, MatrixView, Scratch};

/// Fewer tokens do not repay packing a panel.
const MIN_TOKENS: usize = 32;
/// A longer row's panel would leave the second-level cache.
const MAX_COLS: usize = 2048;
/// Lanes fold by halves. In this order, each chain comes right after those that it is added to.
const CHAIN_ORDER: [usize; LANES] = [0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15];

pub(super) fn pays(cols: usize, tokens: usize) -> bool {
    tokens >= MIN_TOKENS && cols <= MAX_COLS
}

/// Vector c gets lane c of each of the 16.
#[inline(always)]
fn transpose<S: Simd>(s: S, square: &[Column; LANES], mut store: impl FnMut(usize, Column)) {
    let bytes: &[u8] = bytemuck::cast_slice(square);
    for quarter in 0..4 {
        let vectors = s.load_transposed(&bytes[16 * quarter..], size_of::<Column>());
        for i in 0..4 {
            store(4 * quarter + i, must_cast(vectors[i]));
        }
    }
}

/// Writes a token's values one chain after another, if its row is short enough for a panel.
#[inline(always)]
pub(in crate::matmul) fn sort_into_chains<S: Simd>(
    s: S,
    steps: &[Column],
    out: &mut Aligned<Column>,
) {
    if steps.len() * LANES > MAX_COLS {
        return;
    }
    let squares = steps.len().div_ceil(LANES);
    let out = out.resize(LANES * squares);
    for (index, steps) in steps.chunks(LANES).enumerate() {
        let mut square = [[0.0; LANES]; LANES];
        square[..steps.len()].copy_from_slice(steps);
        transpose(
            s,
            &square,
            #[inline(always)]
            |chain, values| out[chain * squares + index] = values,
        );
    }
}

/// Fills every `gap`-th vector of `panel` with 16 rows, as `[turn of the chain][step]`.
type Pack = fn(matrix: &MatrixView, first_row: usize, panel: &mut [Column], gap: usize);

/// See [`Pack`]. Past the matrix's end, the last row is repeated.
pub(super) fn pack<S: Simd, E: Element>(
    matrix: &MatrixView,
    first_row: usize,
    panel: &mut [Column],
    gap: usize,
) {
    let steps = matrix.cols.div_ceil(LANES);
    let rows: [_; LANES] =
        std::array::from_fn(|r| row::<E>(matrix, (first_row + r).min(matrix.rows - 1)));
    let next_rows = LANES * matrix.cols * (size_of::<E::Chunk>() / LANES);
    S::enter(
        #[inline(always)]
        |s| {
            let mut square = [[0.0; LANES]; LANES];
            for step in 0..steps {
                for (values, (chunks, rest)) in square.iter_mut().zip(&rows) {
                    let chunk = chunks.get(step).copied().unwrap_or_else(|| zero_padded::<E>(rest));
                    s.prefetch_far(
                        chunks.as_ptr().wrapping_add(step).cast::<u8>().wrapping_add(next_rows),
                    );
                    *values = s.to_array(E::load(s, &chunk));
                }
                // The order is its own inverse.
                transpose(
                    s,
                    &square,
                    #[inline(always)]
                    |chain, values| panel[(CHAIN_ORDER[chain] * steps + step) * gap] = values,
                );
            }
        },
    );
}

pub(super) fn product<S: Simd>(
    pack: Pack,
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    if const { S::WIDE } {
        by_panels::<S, 4>(pack, matrix, rows, inputs, out, scratch);
    } else {
        by_panels::<S, 1>(pack, matrix, rows, inputs, out, scratch);
    }
}

/// Works through `rows` in panels that are `V` vectors tall.
fn by_panels<S: Simd, const V: usize>(
    pack: Pack,
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let panel = scratch.take::<[Column; V]>(matrix.cols.next_multiple_of(LANES));
    for first_row in rows.clone().step_by(V * LANES) {
        for v in 0..V {
            pack(matrix, first_row + v * LANES, &mut panel.as_flattened_mut()[v..], V);
        }
        let height = (rows.end - first_row).min(V * LANES);
        in_groups!(inputs.len(), [6, 3, 1], |first, T| {
            let out = &mut out[first * rows.len() + first_row - rows.start..];
            tile::<S, V, T>(panel, &inputs[first..], matrix.scale, out, rows.len(), height);
        });
    }
}

/// Writes the products of the panel's first `height` rows with `T` inputs, `stride` apart.
fn tile<S: Simd, const V: usize, const T: usize>(
    panel: &[[Column; V]],
    inputs: &[Input],
    scale: f32,
    out: &mut [f32],
    stride: usize,
    height: usize,
) {
    let steps = panel.len() / LANES;
    S::enter(
        #[inline(always)]
        move |s| {
            // At each level, the sum of 2^level chains, waiting for as many more.
            let mut waiting = [[[s.splat(0.0); V]; T]; 5];
            for (turn, weights) in panel.chunks_exact(steps).enumerate() {
                let start = CHAIN_ORDER[turn] * steps.next_multiple_of(LANES);
                let mut x: [&[f32]; T] = [&[]; T];
                for t in 0..T {
                    x[t] = &inputs[t].chains.as_flattened()[start..][..weights.len()];
                }
                let mut sums = [[s.splat(0.0); V]; T];
                for step in 0..weights.len() {
                    for t in 0..T {
                        let value = s.splat(x[t][step]);
                        for v in 0..V {
                            sums[t][v] = s.fma(s.load(&weights[step][v]), value, sums[t][v]);
                        }
                    }
                }
                let level = turn.trailing_ones() as usize;
                for earlier in &waiting[..level] {
                    for t in 0..T {
                        for v in 0..V {
                            sums[t][v] = s.add(earlier[t][v], sums[t][v]);
                        }
                    }
                }
                waiting[level] = sums;
            }
            for (t, totals) in waiting[4].iter().enumerate() {
                for (out, &total) in out[t * stride..][..height].chunks_mut(LANES).zip(totals) {
                    s.store_front(s.mul(total, s.splat(scale)), out);
                }
            }
        },
    );
}
