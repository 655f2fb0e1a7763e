//! The second stage: tighter bounds on some logits, from the last bit of each weight.

use bytemuck::pod_read_unaligned;

use super::layout::Precision;
use super::probe::Probe;
use super::rotation::Rotation;
use crate::simd::{Bytes, Simd};

/// Replaces the first stage's `bounds` on the listed rows with the second's.
pub type Refine =
    fn(rotation: &Rotation, records: &[u8], rows: &[u32], probe: &Probe, bounds: &mut [f32]);

/// How many rows ahead it prefetches.
const PREFETCH_ROWS: usize = 8;

/// See [`Refine`].
pub(crate) fn refine<S: Simd>(
    rotation: &Rotation,
    records: &[u8],
    rows: &[u32],
    probe: &Probe,
    bounds: &mut [f32],
) {
    let len = rotation.record_len();
    let cols = rotation.rotated_len();
    let input = &probe.input.int8;
    let record = |row: u32| &records[row as usize * len..][..len];
    S::enter(
        #[inline(always)]
        |s| {
            let mut prefetched = 0;
            for (index, (&row, bound)) in rows.iter().zip(bounds).enumerate() {
                while prefetched < rows.len().min(index + PREFETCH_ROWS) {
                    let later = record(rows[prefetched]);
                    for byte in later.iter().step_by(size_of::<Bytes>()).chain(later.last()) {
                        s.prefetch(byte);
                    }
                    prefetched += 1;
                }
                let (runs, trailer) = record(row).as_chunks();
                let [first, second]: [Precision; 2] = pod_read_unaligned(trailer);
                let top_bits = (*bound - probe.allowance(first, cols)) * (second.step / first.step);
                // The first stage took each last bit to be a half.
                let dot = dot_bits(s, runs, &input.values) as f32 - 0.5 * input.sum as f32;
                *bound = top_bits + dot * second.step * input.scale + probe.allowance(second, cols);
            }
        },
    );
}

/// The sum of the values whose bits are set.
#[inline(always)]
fn dot_bits<S: Simd>(s: S, runs: &[Bytes], values: &[u8]) -> i32 {
    let mut dots = s.splat_i32(0);
    for (run, values) in runs.iter().zip(values.as_chunks().0.chunks(8)) {
        let mut bits = s.load_bytes(run);
        let mut partial = s.splat_i32(0);
        for values in values {
            partial = s.dot_step(partial, s.byte_field(bits, 0, 1), s.load_bytes(values));
            bits = s.shr(bits, 1);
        }
        dots = s.add_i32(dots, s.dot_finish(partial));
    }
    s.sum_i32(dots)
}
