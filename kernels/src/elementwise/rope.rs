//! Rotary position embeddings.

use crate::simd::Simd;

/// Which two values of a head rotate together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RopePairing {
    /// Values 2i and 2i + 1, as in GGUF's `llama`.
    Adjacent,
    /// Values i and i + half, as in Hugging Face checkpoints; also called NEOX.
    HalfSplit,
}

/// Turns the start of each `stride` values of `heads`, by the angles whose cosines, then sines, are
/// in `rotation`.
pub(crate) fn rope<S: Simd>(
    pairing: RopePairing,
    heads: &mut [f32],
    stride: usize,
    rotation: &[f32],
) {
    #[inline(always)]
    fn turn(a: &mut f32, b: &mut f32, cos: f32, sin: f32) {
        (*a, *b) = (a.mul_add(cos, -(*b * sin)), a.mul_add(sin, *b * cos));
    }

    let (cosines, sines) = rotation.split_at(rotation.len() / 2);
    S::enter(
        #[inline(always)]
        |_| {
            for head in heads.chunks_exact_mut(stride) {
                let angles = cosines.iter().zip(sines);
                match pairing {
                    RopePairing::Adjacent => {
                        for ([a, b], (&cos, &sin)) in head.as_chunks_mut().0.iter_mut().zip(angles)
                        {
                            turn(a, b, cos, sin);
                        }
                    }
                    RopePairing::HalfSplit => {
                        let (low, high) = head.split_at_mut(cosines.len());
                        for ((a, b), (&cos, &sin)) in low.iter_mut().zip(high).zip(angles) {
                            turn(a, b, cos, sin);
                        }
                    }
                }
            }
        },
    );
}
