//! Block-quantized weights: rows that are runs of blocks, each with scales of its own.
//!
//! Every lane holds a different row, so a format's decoder reads like scalar code for one block,
//! and no sum ever crosses lanes. It emits [`Group`]s of 32 columns, which [`gemv()`] multiplies at
//! once, and which [`gemm()`] and [`expand`] first keep in a panel.

mod dot;
mod gemm;
mod gemv;
pub(crate) mod k_quants;
pub(crate) mod low_bit;
mod panel;
pub(crate) mod plain;

use std::ops::Range;

pub(crate) use gemm::gemm;
pub(crate) use gemv::gemv;
use half::f16;
pub(crate) use panel::expand;

use self::dot::Scheme;
use crate::input::{BLOCK_LEN, Int8Block};
use crate::simd::Simd;
use crate::{Input, LANES, Layout, MatrixError, MatrixView};

/// The vectors of four codes a lane that make up a group.
const QUADS: usize = BLOCK_LEN / 4;

const CACHE_LINE: usize = 64;

/// 32 columns of 16 rows. A weight is `(code - offset) × scale + minimum`.
pub(crate) struct Group<S: Simd> {
    codes: [S::Ints; QUADS],
    /// One for each 16 columns, or only the first, as the [`Scheme`] says.
    scales: [S::Floats; 2],
    minimums: [S::Floats; 2],
    /// How many bits too high the even quads' codes lie, and the odd quads'. A GEMV shifts their
    /// sums instead, which is fewer shifts.
    raised: [u32; 2],
}

impl<S: Simd> Group<S> {
    /// A group with one scale, no minimum, and codes yet to be filled in.
    #[inline(always)]
    fn scaled(s: S, scale: S::Floats) -> Self {
        Self {
            codes: [s.splat_i32(0); QUADS],
            scales: [scale; 2],
            minimums: [s.splat(0.0); 2],
            raised: [0; 2],
        }
    }

    /// Takes one quad's codes from the two bits from `first` of every byte of `word`.
    #[inline(always)]
    fn set_two_bits(&mut self, s: S, quad: usize, word: S::Ints, first: u32) {
        let raised = if const { S::WIDE } { first % 4 } else { 0 };
        self.codes[quad] = s.and(s.shr(word, first - raised), s.splat_quad([3 << raised; 4]));
        self.raised[quad % 2] = raised;
    }

    /// Takes the codes from the same bits of every byte of `words`.
    #[inline(always)]
    fn with_field(mut self, s: S, words: &[S::Ints; QUADS], first: usize, bits: u32) -> Self {
        for i in 0..QUADS {
            self.codes[i] = s.byte_field(words[i], first as u32, bits);
        }
        self
    }
}

/// A block format.
pub(crate) trait Format {
    const LAYOUT: Layout;
    /// The code that means zero.
    const OFFSET: i32 = 0;
    /// Whether a group's columns come [`crate::input::transposed`].
    const TRANSPOSED: bool = false;
    const WEIGHTS: usize = Self::LAYOUT.block().unwrap().0;
    const BYTES: usize = Self::LAYOUT.block().unwrap().1;

    type Scheme: Scheme;

    /// Emits in column order the groups of one block of 16 rows, which start `stride` bytes apart.
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, emit: impl FnMut(Group<S>));
}

/// A token's activations in the column order that a format emits.
#[inline(always)]
fn activations(input: &Input, transposed: bool) -> &[Int8Block] {
    if transposed { &input.transposed_blocks } else { &input.blocks }
}

/// The bytes of the 16 rows from `first`. Where the matrix ends sooner, its last rows are copied
/// to `spare`; the lanes beyond them compute on leftovers, and are never stored.
fn sixteen_rows<'a>(data: &'a [u8], stride: usize, first: usize, spare: &'a mut [u8]) -> &'a [u8] {
    let rest = &data[first * stride..];
    rest.get(..LANES * stride).unwrap_or_else(|| {
        spare[..rest.len()].copy_from_slice(rest);
        spare
    })
}

/// Decodes a range of the blocks of 16 rows, and hands `sink` each group with its index among
/// those emitted.
///
/// Sixteen short streams defeat the hardware's prefetcher. So this asks, at the pace at which it
/// reads and in address order, for the rows that start `ahead` bytes later.
#[inline(always)]
fn decode_rows<S: Simd, B: Format>(
    s: S,
    rows: &[u8],
    stride: usize,
    blocks: Range<usize>,
    ahead: usize,
    mut sink: impl FnMut(usize, Group<S>),
) {
    let pace = LANES * B::BYTES / (B::WEIGHTS / BLOCK_LEN);
    let mut wanted = rows.as_ptr().wrapping_add(ahead + blocks.start * LANES * B::BYTES);
    let mut index = 0;
    for block in blocks {
        B::decode(
            s,
            &rows[block * B::BYTES..],
            stride,
            #[inline(always)]
            |group| {
                for line in 0..pace.div_ceil(CACHE_LINE) {
                    s.prefetch_far(wanted.wrapping_add(line * CACHE_LINE));
                }
                sink(index, group);
                (wanted, index) = (wanted.wrapping_add(pace), index + 1);
            },
        );
    }
}

/// The bytes of a block that hold its f16 scale, and its minimum if it has one.
pub(crate) fn scale_bytes(layout: Layout) -> Range<usize> {
    use Layout::*;
    match layout {
        F32 | F16 | Bf16 | I2s | Tl1(_) | Tl2(_) => 0..0,
        Q1_0 | Q2_0 | Pq2_0 | Q4_0 | Q5_0 | Q8_0 | Iq4_Nl => 0..2,
        Q4_1 | Q5_1 | Q4_K | Q5_K => 0..4,
        Tq1_0 => 52..54,
        Tq2_0 => 64..66,
        Q2_K => 80..84,
        Q3_K => 108..110,
        Q6_K => 208..210,
    }
}

/// Refuses blocks whose scale or minimum is not finite.
pub(crate) fn check_scales(matrix: &MatrixView) -> Result<(), MatrixError> {
    let fields = scale_bytes(matrix.layout);
    let Some((weights, bytes)) = matrix.layout.block().filter(|_| !fields.is_empty()) else {
        return Ok(());
    };
    let blocks = matrix.data.chunks_exact(bytes).take(matrix.cols / weights * matrix.rows);
    for (index, block) in blocks.enumerate() {
        for &field in block[fields.clone()].as_chunks().0 {
            let scale = f16::from_le_bytes(field);
            if !scale.is_finite() {
                return Err(MatrixError::BlockScale { scale: scale.into(), offset: index * bytes });
            }
        }
    }
    Ok(())
}
