//! LFM2's short convolution: a gate, times each channel's weighted sum over the latest few tokens.

use crate::delta_net::Tap;
use crate::simd::Simd;

/// Writes `gate` times the taps' weighted sum, which starts from the first tap.
pub type ShortConv = fn(taps: &[Tap], gate: &[f32], out: &mut [f32]);

/// See [`ShortConv`].
pub(crate) fn short_conv<S: Simd>(taps: &[Tap], gate: &[f32], out: &mut [f32]) {
    let len = out.len();
    S::enter(
        #[inline(always)]
        |_| {
            out.fill(0.0);
            for Tap { inputs, weights } in taps {
                for ((sum, input), weight) in
                    out.iter_mut().zip(&inputs[..len]).zip(&weights[..len])
                {
                    *sum = weight.mul_add(*input, *sum);
                }
            }
            out.iter_mut().zip(&gate[..len]).for_each(|(out, gate)| *out *= gate);
        },
    );
}
