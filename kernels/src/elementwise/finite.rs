//! Noticing values that are not finite, before they become integers or f16.

use super::math::{F16_OVERFLOW, max_magnitude_bits};
use crate::simd::Simd;

/// A value was NaN or infinite, or too large for where it had to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a value is not finite")]
pub struct NotFinite;

/// Checks that every value would be finite as an f16.
pub(crate) fn check_f16_range<S: Simd>(values: &[f32]) -> Result<(), NotFinite> {
    let max = S::enter(
        #[inline(always)]
        |_| max_magnitude_bits(values),
    );
    if max < F16_OVERFLOW { Ok(()) } else { Err(NotFinite) }
}
