//! I2_S for one token whose activations are mostly zeros, on a copy that is stored by columns.
//! Only the columns that meet another value are read.
//!
//! A column is a vector for each *band* of 256 rows. Two columns are zipped, so that a 16-bit lane
//! takes one row's product with both.

use std::ops::Range;

use super::{RUN, RUN_BYTES, row_bytes};
use crate::simd::{Bytes, Simd};
use crate::{Input, LANES, MatrixView, Scratch};

/// The rows in a band.
pub const BAND: usize = 4 * size_of::<Bytes>();
/// The pairs of columns that are read side by side.
const PAIRS: usize = 4;
/// The steps of that many pairs whose sum fits in 16 bits: 16 × 4 × 2 × 2 × 127 < 2¹⁵.
const SPAN: usize = 16;

/// One band's exact sums, in the order of its rows.
pub type Sums = [i32; BAND];

/// Writes the sums over some columns of a copy, and returns how many of them it had to read.
pub type LiveColumns = fn(
    copy: &[Bytes],
    cols: Range<usize>,
    input: &Input,
    sums: &mut [Sums],
    scratch: &mut Scratch,
) -> usize;

/// The bands in a matrix, which are also the vectors in a column.
pub fn bands(matrix: &MatrixView) -> usize {
    matrix.rows.div_ceil(BAND)
}

/// The vectors in a matrix's copy. It is made a run of columns at a time.
pub fn copy_len(matrix: &MatrixView) -> usize {
    matrix.cols.next_multiple_of(RUN) * bands(matrix)
}

/// Writes the 128 columns of one run.
pub fn copy_run(matrix: &MatrixView, run: usize, copy: &mut [Bytes]) {
    let stride = row_bytes(matrix.cols);
    let bands = bands(matrix);
    for band in 0..bands {
        for byte in 0..size_of::<Bytes>() {
            // The way back through zipping and widening, from a lane of the sums to its byte.
            let half = byte / 8 % 2;
            let lane = byte / 16 * 8 + byte % 8;
            let mut codes = [[0; RUN_BYTES]; 4];
            for field in 0..4 {
                let row = band * BAND + ((4 * half + field) * 2 + lane % 2) * LANES + lane / 2;
                // Rows past the last repeat it, and are never read out.
                let packed = &matrix.data[row.min(matrix.rows - 1) * stride..]
                    .as_chunks::<RUN_BYTES>()
                    .0[run];
                for (quarter, codes) in codes.iter_mut().enumerate() {
                    for (code, packed) in codes.iter_mut().zip(packed) {
                        *code |= (packed >> (6 - 2 * quarter) & 3) << (2 * field);
                    }
                }
            }
            for (column, &codes) in copy.chunks_exact_mut(bands).zip(codes.as_flattened()) {
                column[band][byte] = codes;
            }
        }
    }
}

/// The output that a row's sum over all columns stands for.
#[inline]
pub fn output(matrix: &MatrixView, input: &Input, sum: i32) -> f32 {
    (sum - input.int8.sum) as f32 * (matrix.scale * input.int8.scale)
}

/// See [`LiveColumns`].
pub(crate) fn live_columns<S: Simd>(
    copy: &[Bytes],
    cols: Range<usize>,
    input: &Input,
    sums: &mut [Sums],
    scratch: &mut Scratch,
) -> usize {
    let bands = sums.len();
    let mut buffers = scratch.buffers();
    // Where each live column starts, and its activation. Zeros fill up the last step and another.
    let starts = buffers.take::<usize>(cols.len() + 4 * PAIRS);
    let values = buffers.take::<u8>(starts.len());
    let mut live = 0;
    for (column, &value) in cols.clone().zip(&input.int8.values[cols]) {
        starts[live] = column * bands;
        values[live] = value;
        live += usize::from(value != 0);
    }
    starts[live..][..4 * PAIRS].fill(0);
    values[live..][..4 * PAIRS].fill(0);
    let starts = starts.as_chunks::<{ 2 * PAIRS }>().0;
    let values = values.as_chunks::<{ 2 * PAIRS }>().0;
    let steps = live.div_ceil(2 * PAIRS);

    let partials = buffers.take::<[[Bytes; 4]; 2]>(bands);
    sums.fill([0; _]);
    S::enter(
        #[inline(always)]
        move |s| {
            for first in (0..steps).step_by(SPAN) {
                bytemuck::fill_zeroes(partials);
                for step in first..steps.min(first + SPAN) {
                    add_step(s, copy, &starts[step], &starts[step + 1], &values[step], partials);
                }
                for (sums, partials) in sums.iter_mut().zip(&*partials) {
                    let sums: &mut [[Bytes; 2]; 8] = bytemuck::must_cast_mut(sums);
                    for (sums, partial) in sums.iter_mut().zip(partials.as_flattened()) {
                        for (sum, wide) in sums.iter_mut().zip(s.widen(s.load_bytes(partial))) {
                            *sum = s.to_bytes(s.add_i32(s.load_bytes(sum), wide));
                        }
                    }
                }
            }
        },
    );
    live
}

/// Adds some pairs of columns to the 16-bit sums, and asks for the `next` ones.
#[inline(always)]
fn add_step<S: Simd>(
    s: S,
    copy: &[Bytes],
    starts: &[usize; 2 * PAIRS],
    next: &[usize; 2 * PAIRS],
    values: &[u8; 2 * PAIRS],
    partials: &mut [[[Bytes; 4]; 2]],
) {
    let bands = partials.len();
    let mut columns = [&copy[..bands]; 2 * PAIRS];
    for i in 0..2 * PAIRS {
        columns[i] = &copy[starts[i]..][..bands];
    }
    let mut x = [s.splat_i32(0); PAIRS];
    for (x, &[a, b]) in x.iter_mut().zip(values.as_chunks().0) {
        *x = s.splat_quad([a, b, a, b]);
    }
    for band in 0..bands {
        for half in 0..2 {
            let mut sums: [S::Ints; 4] = bytemuck::must_cast(partials[band][half]);
            for pair in 0..PAIRS {
                s.prefetch_far(copy.as_ptr().wrapping_add(next[2 * pair + half] + band).cast());
                let a = s.load_bytes(&columns[2 * pair][band]);
                let b = s.load_bytes(&columns[2 * pair + 1][band]);
                let both = if half == 0 { s.zip_low(a, b) } else { s.zip_high(a, b) };
                for field in 0..4 {
                    let codes = s.byte_field(both, 2 * field as u32, 2);
                    sums[field] = s.pin(s.add_i16(sums[field], s.dot_pairs(codes, x[pair])));
                }
            }
            partials[band][half] = bytemuck::must_cast(sums);
        }
    }
}
