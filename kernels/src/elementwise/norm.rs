//! RMS norm.

use super::math::dot;
use crate::NotFinite;
use crate::simd::Simd;

/// Scales `x` to a root mean square of 1, then by `gains`.
pub(crate) fn rms_norm<S: Simd>(
    x: &mut [f32],
    gains: &[f32],
    epsilon: f32,
) -> Result<(), NotFinite> {
    assert_eq!(x.len(), gains.len());
    S::enter(
        #[inline(always)]
        |s| {
            let mean_square = dot(s, x, x) / x.len() as f32;
            let factor = 1.0 / (mean_square + epsilon).sqrt();
            for (x, gain) in x.iter_mut().zip(gains) {
                *x = *x * factor * gain;
            }
            if mean_square.is_finite() && factor.is_finite() { Ok(()) } else { Err(NotFinite) }
        },
    )
}
