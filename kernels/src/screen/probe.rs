//! A token's input to the screen, and how far a bound lies above its estimate.

use super::layout::{Precision, STEP};
use crate::Input;

/// How many standard deviations of rounding error a bound allows for.
pub const DEVIATIONS: f32 = 7.0;

/// A rotated input, ready to be screened.
#[derive(Clone, Default)]
pub struct Probe {
    /// The rotated vector, prepared as [`crate::InputFormat::Int8`].
    pub input: Input,
    /// The rotated vector's Euclidean length.
    pub length: f32,
    /// What centring took from every logit: the mean row times the input.
    pub offset: f32,
}

impl Probe {
    /// What turns the estimate for a centred row of `cols` weights into a bound on its logit.
    #[inline(always)]
    pub(super) fn allowance(&self, row: Precision, cols: usize) -> f32 {
        let of_weights = row.deviation * self.length;
        // Rounding the input adds an error of scale/√12 for each weight, which is about step/STEP.
        let of_input = row.step * (self.input.int8.scale * (cols as f32 / 12.0).sqrt() / STEP);
        self.offset + DEVIATIONS * (of_weights * of_weights + of_input * of_input).sqrt()
    }
}
