//! I2_S for one token and any rows. Memory serves scattered rows best if several are read at once.

use super::gemv::{TwoRuns, dot_products};
use super::row_bytes;
use crate::simd::{Bytes, Simd};
use crate::{Input, MatrixView};

/// Writes the products of the listed rows of an I2_S matrix, one after another.
pub type SomeRows = fn(matrix: &MatrixView, rows: &[u32], input: &Input, out: &mut [f32]);

/// The rows are cut into this many streams, which are read side by side.
const STREAMS: usize = 4;
/// How far ahead of its reads each stream prefetches, in bytes.
const PREFETCH: usize = 1536;

/// See [`SomeRows`].
pub(crate) fn some_rows<S: Simd>(
    matrix: &MatrixView,
    rows: &[u32],
    input: &Input,
    out: &mut [f32],
) {
    let stride = row_bytes(matrix.cols);
    let vectors = stride.div_ceil(size_of::<Bytes>());
    let input = &input.int8;
    let x: &[TwoRuns] = &bytemuck::cast_slice(&input.values)[..vectors];
    let len = rows.len().div_ceil(STREAMS);
    let lead = PREFETCH.div_ceil(stride);
    S::enter(
        #[inline(always)]
        move |s| {
            for step in 0..len {
                let mut picked = [0; STREAMS];
                let mut weights: [&[Bytes]; STREAMS] = [&[]; STREAMS];
                let mut ahead = [matrix.data.as_ptr(); STREAMS];
                for r in 0..STREAMS {
                    // A short last stream repeats the last row.
                    picked[r] = (r * len + step).min(rows.len() - 1);
                    weights[r] =
                        &matrix.data[rows[picked[r]] as usize * stride..].as_chunks().0[..vectors];
                    let later = rows[(picked[r] + lead).min(rows.len() - 1)];
                    ahead[r] = ahead[r].wrapping_add(later as usize * stride);
                    s.prefetch_far(ahead[r].wrapping_add(stride - 1));
                }
                let ahead = |vector, r: usize| ahead[r].cast::<Bytes>().wrapping_add(vector);
                let [dots] = dot_products(s, &weights, &[x], vectors, ahead);
                for r in 0..STREAMS {
                    out[picked[r]] = (dots[r] - input.sum) as f32 * (matrix.scale * input.scale);
                }
            }
        },
    );
}
