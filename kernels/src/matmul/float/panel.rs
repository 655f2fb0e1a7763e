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
/// So many bytes of panels stay in that cache, and share each token's trip to the first.
const BLOCK_BYTES: usize = 128 << 10;
/// Lanes fold by halves. In this order, each chain comes right after those that it is added to.
/// It is its own inverse.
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

/// Writes a token's values as `[turn of the chain][step]`, if its row is short enough for a panel.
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
            |chain, values| out[CHAIN_ORDER[chain] * squares + index] = values,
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
    let len = matrix.cols.next_multiple_of(LANES);
    let block_rows = V * LANES * (BLOCK_BYTES / (len * size_of::<[Column; V]>())).max(1);
    for first_row in rows.clone().step_by(block_rows) {
        let height = (rows.end - first_row).min(block_rows);
        let panels = scratch.take::<[Column; V]>(height.div_ceil(V * LANES) * len);
        for (index, panel) in panels.chunks_exact_mut(len).enumerate() {
            for v in 0..V {
                let first_row = first_row + (index * V + v) * LANES;
                pack(matrix, first_row, &mut panel.as_flattened_mut()[v..], V);
            }
        }
        in_groups!(inputs.len(), [6, 3, 1], |first, T| {
            let out = &mut out[first * rows.len() + first_row - rows.start..];
            tile::<S, V, T>(panels, &inputs[first..], matrix, out, rows.len(), height);
        });
    }
}

/// Writes the products of the panels' first `height` rows with `T` inputs, `stride` apart.
fn tile<S: Simd, const V: usize, const T: usize>(
    panels: &[[Column; V]],
    inputs: &[Input],
    matrix: &MatrixView,
    out: &mut [f32],
    stride: usize,
    height: usize,
) {
    let steps = matrix.cols.div_ceil(LANES);
    let chains: [&[f32]; T] = std::array::from_fn(|t| inputs[t].chains.as_flattened());
    S::enter(
        #[inline(always)]
        move |s| {
            // At each level, the sum of 2^level chains, waiting for as many more.
            let mut waiting = [[[s.splat(0.0); V]; T]; 4];
            for (index, weights) in panels.chunks_exact(steps).enumerate() {
                let turn = index % LANES;
                let mut x = chains;
                for t in 0..T {
                    x[t] = &x[t][turn * steps.next_multiple_of(LANES)..][..weights.len()];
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
                if let Some(place) = waiting.get_mut(level) {
                    *place = sums;
                    continue;
                }
                let first_row = index / LANES * V * LANES;
                for t in 0..T {
                    for v in 0..V {
                        let out = &mut out[t * stride..][..height];
                        let out = &mut out[(first_row + v * LANES).min(height)..];
                        s.store_front(s.mul(sums[t][v], s.splat(matrix.scale)), out);
                    }
                }
            }
        },
    );
}
