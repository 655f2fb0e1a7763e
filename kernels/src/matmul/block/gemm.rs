//! Block formats for several tokens: rows are decoded once into a panel, which every token reads.

use std::ops::Range;

use super::dot::{accumulate, has_short_spans};
use super::format::{Format, Later, Scheme, sixteen_rows};
use super::panel::{Decoder, Stored};
use crate::matmul::input::{BLOCK_LEN, Int8Block};
use crate::simd::{Bytes, Simd, in_groups};
use crate::{Column, Input, Isa, LANES, MatrixView, Scratch};

/// Up to this many tokens, decoding is much of the work, so a short panel is the faster.
const FEW_TOKENS: usize = 24;
/// The columns in a panel for few tokens, which stays in the first-level cache.
const SHORT_PANEL: usize = 512;
/// The columns in a panel for many, which reads each token's activations in long runs.
const LONG_PANEL: usize = 4096;

/// Decodes with the instructions of `F`, and multiplies with those of `D`, which may add an
/// int8 dot product.
pub(crate) fn gemm<F: Simd, D: Simd, B: Format>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let decoder = Decoder::new::<F, B>();
    if D::WIDE {
        by_panels(&decoder, all_tokens::<D, B::Scheme, 2>, matrix, rows, inputs, out, scratch);
    } else {
        by_panels(&decoder, all_tokens::<D, B::Scheme, 1>, matrix, rows, inputs, out, scratch);
    }
}

/// Some columns of `V` vectors of rows, decoded.
struct Panel<'a, const V: usize> {
    vectors: [&'a [Stored]; V],
    first_group: usize,
    decoder: &'a Decoder,
    /// Weights for a later panel, to fetch meanwhile: `pace` bytes with each group.
    later: *const u8,
    pace: usize,
}

/// Works through `rows` in panels that are `V` vectors tall.
#[inline(never)]
fn by_panels<const V: usize>(
    decoder: &Decoder,
    multiply: fn(panel: &Panel<V>, inputs: &[Input], sums: &mut [[Column; V]]),
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let blocks = matrix.cols / decoder.weights;
    let stride = blocks * decoder.bytes;
    let panel_cols =
        matrix.cols.min(if inputs.len() <= FEW_TOKENS { SHORT_PANEL } else { LONG_PANEL });
    let panel_blocks = panel_cols / decoder.weights;
    let capacity = panel_cols / BLOCK_LEN;
    let pace = V * LANES * BLOCK_LEN * decoder.bytes / decoder.weights;
    let mut buffers = scratch.buffers();
    let stored = buffers.take::<Stored>(V * capacity);
    let spare = buffers.take::<u8>(LANES * stride);
    let sums = buffers.take::<[Column; V]>(inputs.len());
    for first_row in rows.clone().step_by(V * LANES) {
        let height = (rows.end - first_row).min(V * LANES);
        sums.fill([[0.0; LANES]; V]);
        for first in (0..blocks).step_by(panel_blocks) {
            let range = first..blocks.min(first + panel_blocks);
            for v in 0..height.div_ceil(LANES) {
                let weights = sixteen_rows(matrix.data, stride, first_row + v * LANES, spare);
                let ahead = V * LANES * stride;
                (decoder.unpack)(
                    weights,
                    stride,
                    range.clone(),
                    ahead,
                    &mut stored[v * capacity..],
                );
            }
            let groups = range.len() * decoder.weights / BLOCK_LEN;
            // A vector past the last row repeats the one before, and is never stored.
            let vectors = std::array::from_fn(|v| {
                &stored[v.min((height - 1) / LANES) * capacity..][..groups]
            });
            let first_group = first * decoder.weights / BLOCK_LEN;
            let later = (first_row + 2 * V * LANES) * stride + first * V * LANES * decoder.bytes;
            let later = matrix.data.as_ptr().wrapping_add(later);
            let panel = Panel { vectors, first_group, decoder, later, pace };
            multiply(&panel, inputs, sums);
        }
        for (token, sums) in sums.iter().enumerate() {
            let out = &mut out[token * rows.len() + first_row - rows.start..][..height];
            for (out, sum) in out.iter_mut().zip(sums.as_flattened()) {
                *out = sum * matrix.scale;
            }
        }
    }
}

fn all_tokens<S: Simd, C: Scheme, const V: usize>(
    panel: &Panel<V>,
    inputs: &[Input],
    sums: &mut [[Column; V]],
) {
    macro_rules! tiles {
        ($sizes:tt) => {
            in_groups!(inputs.len(), $sizes, |first, T| {
                tile::<S, C, V, T>(panel, &inputs[first..], &mut sums[first..], first == 0);
            })
        };
    }
    if S::WIDE {
        tiles!([6, 4, 2, 1]);
    } else if const { matches!(S::ISA, Isa::Scalar) } {
        tiles!([1]);
    } else if const { has_short_spans::<S, C>() } {
        tiles!([2, 1]);
    } else {
        tiles!([4, 2, 1]);
    }
}

/// Adds the panel's products with the first `T` inputs to their sums.
fn tile<S: Simd, C: Scheme, const V: usize, const T: usize>(
    panel: &Panel<V>,
    inputs: &[Input],
    carried: &mut [[Column; V]],
    prefetches: bool,
) {
    S::enter(
        #[inline(always)]
        move |s| {
            let groups = panel.vectors[0].len();
            let offset = panel.decoder.offset;
            let mut vectors = panel.vectors;
            for v in 0..V {
                vectors[v] = &vectors[v][..groups];
            }
            let mut x: [&[Int8Block]; T] = [&[]; T];
            let mut sums = [[s.splat(0.0); V]; T];
            let carried = &mut carried[..T];
            for t in 0..T {
                let blocks = inputs[t].blocks(panel.decoder.transposed);
                x[t] = &blocks[panel.first_group..][..groups];
                for v in 0..V {
                    sums[t][v] = s.load(&carried[t][v]);
                }
            }
            let pace = if prefetches { panel.pace } else { 0 };
            for group in 0..groups {
                // Otherwise memory would stand idle for as long as the first tokens take.
                for line in (0..pace).step_by(size_of::<Bytes>()) {
                    s.prefetch_far(panel.later.wrapping_add(group * pace + line));
                }
                let mut weights = [&vectors[0][group]; V];
                let mut blocks = [&x[0][group]; T];
                for v in 0..V {
                    weights[v] = &vectors[v][group];
                }
                for t in 0..T {
                    blocks[t] = &x[t][group];
                }
                accumulate::<S, C, V, T>(s, weights, offset, blocks, &mut sums, Later::NOTHING);
            }
            for t in 0..T {
                for v in 0..V {
                    carried[t][v] = s.to_array(sums[t][v]);
                }
            }
        },
    );
}
