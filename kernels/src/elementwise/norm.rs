//! RMS norm and layer norm.

use super::math::dot;
use crate::simd::Simd;
use crate::{LANES, NotFinite};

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

/// Takes the mean out of `x`, applies [`rms_norm`], and adds `bias`.
pub(crate) fn layer_norm<S: Simd>(
    x: &mut [f32],
    gains: &[f32],
    bias: &[f32],
    epsilon: f32,
) -> Result<(), NotFinite> {
    assert_eq!(x.len(), bias.len());
    S::enter(
        #[inline(always)]
        |s| {
            let (whole, rest) = x.as_chunks::<LANES>();
            let mut sums = s.splat(0.0);
            for values in whole {
                sums = s.add(sums, s.load(values));
            }
            let mean = rest.iter().fold(s.sum(sums), |sum, value| sum + value) / x.len() as f32;
            for x in &mut *x {
                *x -= mean;
            }
            let result = rms_norm::<S>(x, gains, epsilon);
            for (x, bias) in x.iter_mut().zip(bias) {
                *x += bias;
            }
            result
        },
    )
}
