//! RMS norm.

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
            let mean_square = sum_of_squares(s, x) / x.len() as f32;
            let factor = 1.0 / (mean_square + epsilon).sqrt();
            for (x, gain) in x.iter_mut().zip(gains) {
                *x = *x * factor * gain;
            }
            if mean_square.is_finite() && factor.is_finite() { Ok(()) } else { Err(NotFinite) }
        },
    )
}

#[inline(always)]
fn sum_of_squares<S: Simd>(s: S, x: &[f32]) -> f32 {
    let (whole, rest) = x.as_chunks();
    let mut tail = [0.0; LANES];
    tail[..rest.len()].copy_from_slice(rest);
    let mut sums = s.splat(0.0);
    for chunk in whole {
        sums = s.fma(s.load(chunk), s.load(chunk), sums);
    }
    s.sum(s.fma(s.load(&tail), s.load(&tail), sums))
}
