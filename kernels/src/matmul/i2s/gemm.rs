//! I2_S for many tokens. It is bound by arithmetic.
//!
//! A panel of rows is unpacked once, with one row in each lane. Every token then costs one
//! dot-product instruction for 16 rows by 4 weights, against four broadcast activations.

use std::ops::Range;

use super::{RUN, RUN_BYTES, row_bytes};
use crate::matmul::squares;
use crate::simd::{Bytes, Simd, dot_steps, each_quad, in_groups};
use crate::{Input, LANES, MatrixView, Scratch};

pub(crate) fn gemm<S: Simd>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    if S::WIDE {
        by_panels::<S, 4>(matrix, rows, inputs, out, scratch);
    } else {
        by_panels::<S, 1>(matrix, rows, inputs, out, scratch);
    }
}

/// Works through `rows` in panels that are `V` vectors tall.
fn by_panels<S: Simd, const V: usize>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let stride = row_bytes(matrix.cols);
    let width = rows.len();
    let mut buffers = scratch.buffers();
    let panel = buffers.take::<[Bytes; V]>(stride);
    let spare = buffers.take::<u8>(V * LANES * stride);
    for first_row in rows.clone().step_by(V * LANES) {
        let height = (rows.end - first_row).min(V * LANES);
        let mut packed = &matrix.data[first_row * stride..][..height * stride];
        if height < V * LANES {
            // The lanes past the last row compute on leftovers, and are never stored.
            spare[..packed.len()].copy_from_slice(packed);
            packed = spare;
        }
        unpack::<S, V>(packed, stride, panel);
        if const { S::HAS_SQUARES } {
            squares::prepare::<S>(panel.as_flattened_mut());
        }

        let out = &mut out[first_row - rows.start..];
        let tile = Tile { panel, scale: matrix.scale, height, out_stride: width };
        if const { S::HAS_SQUARES } {
            in_groups!(inputs.len(), [4, 2, 1], |first, T| tile
                .multiply::<S, T>(&inputs[first..], &mut out[first * width..]));
        } else if const { S::WIDE } {
            in_groups!(inputs.len(), [6, 2, 1], |first, T| tile
                .multiply::<S, T>(&inputs[first..], &mut out[first * width..]));
        } else {
            in_groups!(inputs.len(), [5, 2, 1], |first, T| tile
                .multiply::<S, T>(&inputs[first..], &mut out[first * width..]));
        }
    }
}

/// Fills `panel[i]` with the codes of weights 4i to 4i + 3 of every row.
fn unpack<S: Simd, const V: usize>(packed: &[u8], stride: usize, panel: &mut [[Bytes; V]]) {
    S::enter(
        #[inline(always)]
        |s| {
            for (run, quads) in panel.as_chunks_mut::<{ RUN / 4 }>().0.iter_mut().enumerate() {
                for v in 0..V {
                    // Sixteen short streams defeat the hardware's prefetcher.
                    let later = V * LANES * stride + (run * V + v) * LANES * RUN_BYTES;
                    for line in (0..LANES * RUN_BYTES).step_by(size_of::<Bytes>()) {
                        s.prefetch_far(packed.as_ptr().wrapping_add(later + line));
                    }
                    for half in 0..2 {
                        let at = v * LANES * stride + run * RUN_BYTES + 16 * half;
                        let words = s.load_transposed(&packed[at..], stride);
                        for quarter in 0..4 {
                            for word in 0..4 {
                                let codes = s.byte_field(words[word], 6 - 2 * quarter as u32, 2);
                                quads[8 * quarter + 4 * half + word][v] = s.to_bytes(codes);
                            }
                        }
                    }
                }
            }
        },
    );
}

/// An unpacked panel, and where its outputs go.
struct Tile<'a, const V: usize> {
    panel: &'a [[Bytes; V]],
    scale: f32,
    height: usize,
    out_stride: usize,
}

impl<const V: usize> Tile<'_, V> {
    /// Multiplies the panel with the first `T` inputs.
    fn multiply<S: Simd, const T: usize>(&self, inputs: &[Input], out: &mut [f32]) {
        S::enter(
            #[inline(always)]
            |s| {
                let dots = self.dot_products::<S, T>(s, inputs);
                for t in 0..T {
                    let input = &inputs[t].int8;
                    let out = &mut out[t * self.out_stride..][..self.height];
                    for (out, &dots) in out.chunks_mut(LANES).zip(&dots[t]) {
                        let exact = s.to_floats(s.add_i32(dots, s.splat_i32(-input.sum)));
                        s.store_front(s.mul(exact, s.splat(self.scale * input.scale)), out);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn dot_products<S: Simd, const T: usize>(&self, s: S, inputs: &[Input]) -> [[S::Ints; V]; T] {
        if const { S::HAS_SQUARES && V == 1 } {
            let x = std::array::from_fn(|t| &inputs[t].int8.values[..]);
            return squares::dot_products(s, self.panel.as_flattened(), x).map(|dots| [dots; V]);
        }
        let span_len = dot_steps::<S>(2) / 4 * 4;
        let mut dots = [[s.splat_i32(0); V]; T];
        for (index, span) in self.panel.chunks(span_len).enumerate() {
            let mut x: [&[[u8; 4]]; T] = [&[]; T];
            for t in 0..T {
                x[t] = &inputs[t].int8.values.as_chunks().0[index * span_len..][..span.len()];
            }
            let mut partial = [[s.splat_i32(0); V]; T];
            for step in 0..span.len() / S::QUADS_AT_ONCE {
                let first = step * S::QUADS_AT_ONCE;
                each_quad!(S, |I| {
                    for t in 0..T {
                        for v in 0..V {
                            let codes = s.load_bytes(&span[first + I][v]);
                            partial[t][v] = s.dot_quad::<I>(partial[t][v], codes, &x[t][first..]);
                        }
                    }
                });
            }
            for t in 0..T {
                for v in 0..V {
                    dots[t][v] = s.add_i32(dots[t][v], s.dot_finish(partial[t][v]));
                }
            }
        }
        dots
    }
}
