//! Rounding a head's rows to 4 bits.

use bytemuck::must_cast;

use super::rotation::Rotation;
use crate::elementwise::math::round;
use crate::simd::{Bytes, Simd};
use crate::{LANES, Scratch};

/// The step, in standard deviations, of the best uniform 16-level quantizer for a Gaussian.
pub(super) const STEP: f32 = 0.3352;
/// A code stands for `(code - CENTRE) × step`.
pub(super) const CENTRE: f32 = 7.5;

/// Rotates 16 centred rows of [`Rotation::rotated_len`] values, and rounds them into a panel.
pub(crate) fn build<S: Simd>(
    rotation: &Rotation,
    rows: &[f32],
    panel: &mut [Bytes],
    scratch: &mut Scratch,
) {
    S::enter(
        #[inline(always)]
        |s| {
            let columns = rotation.apply(s, rows, scratch);
            let count = columns.len() as f32;
            let mut squares = s.splat(0.0);
            for column in columns {
                squares = s.fma(s.load(column), s.load(column), squares);
            }
            let steps = s.to_array(squares).map(|sum| ((sum / count).sqrt() * STEP).max(1e-20));
            let factors = steps.map(|step| 1.0 / step);

            let (codes, trailer) = panel.split_at_mut(columns.len() / 8);
            // Three dot products for each row, in units of its step: exact · exact,
            // exact · rounded, and rounded · rounded.
            let [mut own, mut mixed, mut coded] = [[0.0f32; LANES]; 3];
            for (out, eight) in codes.iter_mut().zip(columns.as_chunks::<8>().0) {
                let mut words = [0i32; LANES];
                for (j, column) in eight.iter().enumerate() {
                    for lane in 0..LANES {
                        let exact = column[lane] * factors[lane];
                        let code = round(exact + CENTRE).clamp(0, 15);
                        let rounded = code as f32 - CENTRE;
                        own[lane] = exact.mul_add(exact, own[lane]);
                        mixed[lane] = exact.mul_add(rounded, mixed[lane]);
                        coded[lane] = rounded.mul_add(rounded, coded[lane]);
                        // Columns 0 to 3 fill the low nibbles, and 4 to 7 the high ones.
                        words[lane] |= code << (8 * (j % 4) + 4 * (j / 4));
                    }
                }
                *out = must_cast(words);
            }
            // Rounding shrinks a row by about 1%, which would lower the very logits that are highest.
            // Stretching it back leaves an error at right angles to the row.
            let mut steps = steps;
            let mut deviations = [0.0; LANES];
            for lane in 0..LANES {
                let stretch = if mixed[lane] > 0.0 { own[lane] / mixed[lane] } else { 1.0 };
                let error = (stretch * stretch * coded[lane] - own[lane]).abs();
                deviations[lane] = (error / count).sqrt() * steps[lane];
                steps[lane] *= stretch;
            }
            trailer.copy_from_slice(&[must_cast(steps), must_cast(deviations)]);
        },
    );
}
