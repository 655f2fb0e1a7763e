//! Decoded groups, kept in scratch in one form for every format.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::dot::GroupSource;
use super::format::{Format, QUADS, SIGNED, Scheme, decode_rows, sixteen_rows};
use crate::matmul::input::{BLOCK_LEN, transposed};
use crate::simd::{Bytes, Simd};
use crate::{Column, LANES, MatrixView, Scratch};

/// A [`super::format::Group`] in memory. The parts that a format lacks are never touched.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Stored {
    codes: [Bytes; QUADS],
    scales: [Column; 2],
    minimums: [Column; 2],
}

impl<S: Simd> GroupSource<S> for Stored {
    #[inline(always)]
    fn codes(&self, s: S, quad: usize) -> S::Ints {
        s.load_bytes(&self.codes[quad])
    }

    #[inline(always)]
    fn scale(&self, s: S, part: usize) -> S::Floats {
        s.load(&self.scales[part])
    }

    #[inline(always)]
    fn minimum(&self, s: S, part: usize) -> S::Floats {
        s.load(&self.minimums[part])
    }
}

/// A [`Format`] as a value, so that the code that reads panels is compiled once for all of them.
pub(super) struct Decoder {
    /// The weights in a block.
    pub(super) weights: usize,
    /// The bytes in a block.
    pub(super) bytes: usize,
    pub(super) offset: i32,
    pub(super) transposed: bool,
    /// Fills a panel; the other arguments are those of [`decode_rows`].
    pub(super) unpack: Unpack,
}

type Unpack =
    fn(rows: &[u8], stride: usize, blocks: Range<usize>, ahead: usize, panel: &mut [Stored]);

impl Decoder {
    pub(super) fn new<S: Simd, B: Format>() -> Self {
        Self {
            weights: B::WEIGHTS,
            bytes: B::BYTES,
            offset: B::OFFSET,
            transposed: B::TRANSPOSED,
            unpack: unpack::<S, B>,
        }
    }
}

fn unpack<S: Simd, B: Format>(
    rows: &[u8],
    stride: usize,
    blocks: Range<usize>,
    ahead: usize,
    panel: &mut [Stored],
) {
    S::enter(
        #[inline(always)]
        move |s| {
            decode_rows::<S, B>(
                s,
                rows,
                stride,
                blocks,
                ahead,
                #[inline(always)]
                |index, group, later| {
                    let stored = &mut panel[index];
                    for quad in 0..QUADS {
                        later.prefetch(s, quad);
                        stored.codes[quad] = s.to_bytes(group.codes(s, quad));
                    }
                    for part in 0..B::Scheme::PARTS {
                        stored.scales[part] = s.to_array(group.scales[part]);
                        if B::Scheme::MINIMUM {
                            stored.minimums[part] = s.to_array(group.minimums[part]);
                        }
                    }
                },
            );
        },
    );
}

/// Writes the weights of `rows` as floats.
pub(crate) fn expand<S: Simd, B: Format>(
    matrix: &MatrixView,
    rows: Range<usize>,
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    // Unsigned codes are under 128, so every code can be read as a signed byte.
    const { assert!(B::Scheme::MAX_CODE <= SIGNED) };
    let parts = B::Scheme::PARTS;
    let has_minimum = B::Scheme::MINIMUM;
    expand_with(&Decoder::new::<S, B>(), parts, has_minimum, matrix, rows, out, scratch);
}

#[inline(never)]
fn expand_with(
    decoder: &Decoder,
    parts: usize,
    has_minimum: bool,
    matrix: &MatrixView,
    rows: Range<usize>,
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let blocks = matrix.cols / decoder.weights;
    let stride = blocks * decoder.bytes;
    let mut buffers = scratch.buffers();
    let panel = buffers.take::<Stored>(matrix.cols / BLOCK_LEN);
    let spare = buffers.take::<u8>(LANES * stride);
    let out = out[..rows.len() * matrix.cols].chunks_mut(LANES * matrix.cols);
    for (first, out) in rows.step_by(LANES).zip(out) {
        if out.len() == matrix.cols {
            // A stride of 0 puts a lone row in every lane, so that its neighbours are not read.
            (decoder.unpack)(&matrix.data[first * stride..], 0, 0..blocks, 0, panel);
        } else {
            let weights = sixteen_rows(matrix.data, stride, first, spare);
            (decoder.unpack)(weights, stride, 0..blocks, LANES * stride, panel);
        }
        for (lane, out) in (0..LANES).zip(out.chunks_exact_mut(matrix.cols)) {
            for (group, out) in panel.iter().zip(out.as_chunks_mut::<BLOCK_LEN>().0) {
                let quads: [[u8; 4]; QUADS] =
                    std::array::from_fn(|i| group.codes[i].as_chunks().0[lane]);
                let mut codes: [i8; BLOCK_LEN] = bytemuck::must_cast(quads);
                if decoder.transposed {
                    codes = std::array::from_fn(|i| codes[transposed(i)]);
                }
                for half in 0..2 {
                    let part = half.min(parts - 1);
                    let scale = group.scales[part][lane];
                    let minimum = if has_minimum { group.minimums[part][lane] } else { 0.0 };
                    for i in half * BLOCK_LEN / 2..(half + 1) * BLOCK_LEN / 2 {
                        let level = (i32::from(codes[i]) - decoder.offset) as f32;
                        out[i] = (level * scale + minimum) * matrix.scale;
                    }
                }
            }
        }
    }
}
