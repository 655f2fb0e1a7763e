//! Products with F32, F16 and BF16 weights.
//!
//! Each output is 16 interleaved FMA chains along the row, folded once at the end. The shape of
//! the register tile does not touch that order, so any batch gives the same bits.

pub(super) mod panel;

use std::ops::Range;

use bytemuck::{Pod, Zeroable, must_cast};

use crate::simd::{Simd, in_groups};
use crate::{Column, Input, LANES, MatrixView, Scratch};

/// How far ahead of its reads each row stream prefetches, in bytes.
const PREFETCH: usize = 1024;

/// A float type that weights are stored in.
pub(crate) trait Element {
    /// The bytes of one vector of weights.
    type Chunk: Pod;

    fn load<S: Simd>(s: S, chunk: &Self::Chunk) -> S::Floats;
}

pub(crate) struct F32;
pub(crate) struct F16;
pub(crate) struct Bf16;

impl Element for F32 {
    type Chunk = [u8; 4 * LANES];

    #[inline(always)]
    fn load<S: Simd>(_: S, chunk: &Self::Chunk) -> S::Floats {
        must_cast(*chunk)
    }
}

impl Element for F16 {
    type Chunk = [u8; 2 * LANES];

    #[inline(always)]
    fn load<S: Simd>(s: S, chunk: &Self::Chunk) -> S::Floats {
        s.load_f16(chunk)
    }
}

impl Element for Bf16 {
    type Chunk = [u8; 2 * LANES];

    #[inline(always)]
    fn load<S: Simd>(s: S, chunk: &Self::Chunk) -> S::Floats {
        s.load_bf16(chunk)
    }
}

/// A row's whole chunks, and the bytes left over.
#[inline(always)]
fn row<'a, E: Element>(matrix: &MatrixView<'a>, index: usize) -> (&'a [E::Chunk], &'a [u8]) {
    let row_bytes = matrix.cols * (size_of::<E::Chunk>() / LANES);
    let bytes = &matrix.data[index * row_bytes..][..row_bytes];
    let (whole, rest) = bytes.split_at(matrix.cols / LANES * size_of::<E::Chunk>());
    (bytemuck::cast_slice(whole), rest)
}

#[inline(never)]
fn zero_padded<E: Element>(rest: &[u8]) -> E::Chunk {
    let mut chunk = E::Chunk::zeroed();
    bytemuck::bytes_of_mut(&mut chunk)[..rest.len()].copy_from_slice(rest);
    chunk
}

pub(crate) fn product<S: Simd, E: Element>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let width = rows.len();
    if panel::pays(matrix.cols, inputs.len()) {
        panel::product::<S>(panel::pack::<S, E>, matrix, rows, inputs, out, scratch);
    } else if S::WIDE {
        in_groups!(inputs.len(), [6, 4, 3, 2, 1], |first, T| {
            sweep::<S, E, 4, T>(matrix, rows.clone(), &inputs[first..], &mut out[first * width..]);
        });
    } else if inputs.len() == 1 {
        sweep::<S, E, 4, 1>(matrix, rows, inputs, out);
    } else {
        in_groups!(inputs.len(), [5, 3, 2, 1], |first, T| {
            sweep::<S, E, 1, T>(matrix, rows.clone(), &inputs[first..], &mut out[first * width..]);
        });
    }
}

/// Multiplies `rows` with the first `T` inputs, reading `R` distant rows at a time.
fn sweep<S: Simd, E: Element, const R: usize, const T: usize>(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
) {
    let chunks = matrix.cols / LANES;
    let x: [&[Column]; T] = std::array::from_fn(|t| inputs[t].floats.as_chunks().0);
    let stream_len = rows.len().div_ceil(R);
    S::enter(
        #[inline(always)]
        |s| {
            for step in 0..stream_len {
                // A ragged last stream repeats the last row.
                let picked: [usize; R] =
                    std::array::from_fn(|r| (step + r * stream_len).min(rows.len() - 1));
                let mut weights: [(&[E::Chunk], &[u8]); R] = [(&[], &[]); R];
                for r in 0..R {
                    weights[r] = row::<E>(matrix, rows.start + picked[r]);
                    assert!(weights[r].0.len() == chunks);
                }
                for t in 0..T {
                    assert!(x[t].len() >= chunks);
                }

                let mut sums = [[s.splat(0.0); R]; T];
                let mut w = [s.splat(0.0); R];
                for i in 0..chunks {
                    for r in 0..R {
                        let chunk = &weights[r].0[i];
                        s.prefetch(std::ptr::from_ref(chunk).cast::<u8>().wrapping_add(PREFETCH));
                        w[r] = E::load(s, chunk);
                    }
                    accumulate(s, &mut sums, &w, &x, i);
                }
                if !matrix.cols.is_multiple_of(LANES) {
                    for r in 0..R {
                        w[r] = E::load(s, &zero_padded::<E>(weights[r].1));
                    }
                    accumulate(s, &mut sums, &w, &x, chunks);
                }
                let mut totals = [[0.0; R]; T];
                for t in 0..T {
                    for r in 0..R {
                        totals[t][r] = s.sum(sums[t][r]) * matrix.scale;
                    }
                }
                for t in 0..T {
                    for r in 0..R {
                        out[t * rows.len() + picked[r]] = totals[t][r];
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn accumulate<S: Simd, const R: usize, const T: usize>(
    s: S,
    sums: &mut [[S::Floats; R]; T],
    weights: &[S::Floats; R],
    x: &[&[Column]; T],
    chunk: usize,
) {
    for t in 0..T {
        let x = s.load(&x[t][chunk]);
        for r in 0..R {
            sums[t][r] = s.fma(weights[r], x, sums[t][r]);
        }
    }
}

/// Writes the weights of `rows` as floats.
pub(crate) fn expand<S: Simd, E: Element>(
    matrix: &MatrixView,
    rows: Range<usize>,
    out: &mut [f32],
    _: &mut Scratch,
) {
    S::enter(
        #[inline(always)]
        |s| {
            let scale = s.splat(matrix.scale);
            for (index, out) in rows.zip(out.chunks_exact_mut(matrix.cols)) {
                let (chunks, rest) = row::<E>(matrix, index);
                let (whole, tail) = out.as_chunks_mut();
                for (out, chunk) in whole.iter_mut().zip(chunks) {
                    *out = s.to_array(s.mul(E::load(s, chunk), scale));
                }
                s.store_front(s.mul(E::load(s, &zero_padded::<E>(rest)), scale), tail);
            }
        },
    );
}
