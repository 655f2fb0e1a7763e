//! Groups for many tokens: rows are decoded once into a panel, which every token reads.

use std::ops::Range;

use super::panel::{Decoder, Stored};
use super::{Packing, QUADS, add_scaled, halves, pairs};
use crate::matmul::block::sixteen_rows;
use crate::matmul::input::{GROUP_LEN, Int8Group};
use crate::matmul::squares;
use crate::simd::{Bytes, Simd, dot_steps, each_quad, in_groups};
use crate::{Column, Input, Isa, LANES, MatrixView, Scratch};

/// The groups in a panel. With fewer, each token's activations come in runs too short to stream.
const PANEL_GROUPS: usize = 8;

/// Decodes with the instructions of `F`, and multiplies with those of `D`, which may add an
/// int8 dot product.
pub(crate) fn gemm<F: Simd, D: Simd, P: Packing>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let decoder = Decoder::new::<F, P>();
    if const { D::WIDE } {
        by_panels::<D, 4>(&decoder, matrix, rows, inputs, out, scratch);
    } else {
        by_panels::<D, 1>(&decoder, matrix, rows, inputs, out, scratch);
    }
}

/// Some groups of `V` vectors of rows, decoded.
pub(super) struct Panel<'a, const V: usize> {
    pub(super) vectors: [&'a [Stored]; V],
    first_group: usize,
    transposed: bool,
}

impl<const V: usize> Panel<'_, V> {
    /// The activations that meet this panel.
    #[inline(always)]
    pub(super) fn groups_of<'a>(&self, input: &'a Input) -> &'a [Int8Group] {
        &input.groups(self.transposed)[self.first_group..][..self.vectors[0].len()]
    }
}

/// Works through `rows` in panels that are `V` vectors tall.
#[inline(never)]
fn by_panels<S: Simd, const V: usize>(
    decoder: &Decoder,
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let groups = matrix.cols / GROUP_LEN;
    let stride = groups * decoder.bytes;
    let capacity = groups.min(PANEL_GROUPS);
    let mut buffers = scratch.buffers();
    let stored = buffers.take::<Stored>(V * capacity);
    let spare = buffers.take::<u8>(LANES * stride);
    let sums = buffers.take::<[Column; V]>(inputs.len());
    for first_row in rows.clone().step_by(V * LANES) {
        let height = (rows.end - first_row).min(V * LANES);
        sums.fill([[0.0; LANES]; V]);
        for first_group in (0..groups).step_by(capacity) {
            let len = capacity.min(groups - first_group);
            let mut one_scale = true;
            for v in 0..height.div_ceil(LANES) {
                let weights = sixteen_rows(matrix.data, stride, first_row + v * LANES, spare);
                let weights = &weights[first_group * decoder.bytes..];
                let stored = &mut stored[v * capacity..][..len];
                one_scale &= (decoder.unpack)(weights, stride, V * LANES * stride, stored);
            }
            let in_pairs = const { pairs::can_run::<S>() } && one_scale && pairs::pay(inputs.len());
            if in_pairs {
                for v in 0..height.div_ceil(LANES) {
                    pairs::prepare::<S>(&mut stored[v * capacity..][..len]);
                }
            }
            if const { S::HAS_SQUARES } && one_scale {
                stored[..len].iter_mut().for_each(|group| squares::prepare::<S>(&mut group.codes));
            }
            // A vector past the last row repeats the one before, and is never stored.
            let vectors =
                std::array::from_fn(|v| &stored[v.min((height - 1) / LANES) * capacity..][..len]);
            let panel = Panel { vectors, first_group, transposed: decoder.transposed };
            if one_scale {
                all_tokens::<S, V>(&panel, in_pairs, inputs, sums);
            } else {
                halves::multiply::<S, V>(&panel, inputs, sums);
            }
        }
        for (token, sums) in sums.iter().enumerate() {
            let out = &mut out[token * rows.len() + first_row - rows.start..][..height];
            for (out, sum) in out.iter_mut().zip(sums.as_flattened()) {
                *out = sum * matrix.scale;
            }
        }
    }
}

fn all_tokens<S: Simd, const V: usize>(
    panel: &Panel<V>,
    in_pairs: bool,
    inputs: &[Input],
    sums: &mut [[Column; V]],
) {
    macro_rules! tiles {
        ($sizes:tt, $in_pairs:literal) => {
            in_groups!(inputs.len(), $sizes, |first, T| {
                tile::<S, V, T, $in_pairs>(panel, &inputs[first..], &mut sums[first..]);
            })
        };
    }
    if const { pairs::can_run::<S>() } && in_pairs {
        tiles!([4, 2, 1], true);
    } else if const { S::HAS_SQUARES } {
        tiles!([4, 2, 1], false);
    } else if const { S::WIDE } {
        tiles!([6, 2, 1], false);
    } else if const { matches!(S::ISA, Isa::Scalar) } {
        tiles!([1], false);
    } else {
        tiles!([5, 2, 1], false);
    }
}

/// Adds the panel's products with the first `T` inputs to their sums. The integers take all the
/// registers, so the sums, which change only once a group, stay in memory.
fn tile<S: Simd, const V: usize, const T: usize, const IN_PAIRS: bool>(
    panel: &Panel<V>,
    inputs: &[Input],
    sums: &mut [[Column; V]],
) {
    S::enter(
        #[inline(always)]
        move |s| {
            let groups = panel.vectors[0].len();
            let sums = &mut sums[..T];
            let mut vectors = panel.vectors;
            for v in 0..V {
                vectors[v] = &vectors[v][..groups];
            }
            let mut tokens: [&[Int8Group]; T] = [&[]; T];
            let mut next_tokens = tokens;
            for t in 0..T {
                tokens[t] = panel.groups_of(&inputs[t]);
                next_tokens[t] = panel.groups_of(&inputs[(T + t).min(inputs.len() - 1)]);
            }
            for group in 0..groups {
                let mut weights = [&vectors[0][group]; V];
                for v in 0..V {
                    weights[v] = &vectors[v][group];
                }
                let mut x = [&tokens[0][group]; T];
                for t in 0..T {
                    x[t] = &tokens[t][group];
                    // A long prompt's activations do not fit in the second-level cache.
                    let next = bytemuck::bytes_of(&next_tokens[t][group]);
                    for line in next.chunks(size_of::<Bytes>()) {
                        s.prefetch(line.as_ptr());
                    }
                }
                let dots = match IN_PAIRS {
                    true => pairs::dot_products(s, weights, x),
                    false => dot_products(s, weights, x),
                };
                for t in 0..T {
                    for v in 0..V {
                        let scales = s.load(&weights[v].scales[0]);
                        let sum =
                            add_scaled(s, s.load(&sums[t][v]), dots[t][v], scales, x[t].scale);
                        sums[t][v] = s.to_array(sum);
                    }
                }
            }
        },
    );
}

/// The exact products of one group of `V` vectors of rows with `T` tokens.
#[inline(always)]
fn dot_products<S: Simd, const V: usize, const T: usize>(
    s: S,
    weights: [&Stored; V],
    x: [&Int8Group; T],
) -> [[S::Ints; V]; T] {
    const { assert!(dot_steps::<S>(3) >= QUADS) };
    let mut dots = [[s.splat_i32(0); V]; T];
    if const { S::HAS_SQUARES && V == 1 } {
        let sums = squares::dot_products(s, &weights[0].codes, x.map(|x| &x.values[..]));
        for t in 0..T {
            dots[t][0] = s.add_i32(sums[t], s.splat_i32(x[t].offset));
        }
        return dots;
    }
    for step in 0..QUADS / S::QUADS_AT_ONCE {
        let first = step * S::QUADS_AT_ONCE;
        each_quad!(S, |I| {
            for t in 0..T {
                let quads = &x[t].values.as_chunks().0[first..];
                for v in 0..V {
                    let codes = s.load_bytes(&weights[v].codes[first + I]);
                    dots[t][v] = s.dot_quad::<I>(dots[t][v], codes, quads);
                }
            }
        });
    }
    for t in 0..T {
        for v in 0..V {
            dots[t][v] = s.add_i32(s.dot_finish(dots[t][v]), s.splat_i32(x[t].offset));
        }
    }
    dots
}
