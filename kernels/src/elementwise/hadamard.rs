//! The fast Walsh-Hadamard transform, which spreads a vector's outliers over all its values.

use crate::simd::Simd;
use crate::{Column, LANES};

/// Writes `H(signs × values)`, where `H[i][j]` is `(-1)^popcount(i & j) / √block` and acts on each
/// run of `block` values. That is a power of two, and at least [`LANES`].
///
/// The scale is inexact for most blocks, so its place is fixed: with the signs, before any sum.
pub(crate) fn hadamard<S: Simd>(
    block: usize,
    signs: Option<&[f32]>,
    values: &[f32],
    out: &mut [f32],
) {
    assert!(block.is_power_of_two() && block >= LANES && values.len().is_multiple_of(block));
    assert!(out.len() == values.len() && signs.is_none_or(|signs| signs.len() == values.len()));
    let signs = signs.map(|signs| signs.as_chunks().0);
    let values = values.as_chunks().0;
    let out = out.as_chunks_mut().0;
    S::enter(
        #[inline(always)]
        |s| {
            let scale = s.splat(1.0 / (block as f32).sqrt());
            for (index, (out, value)) in out.iter_mut().zip(values).enumerate() {
                let factor = match signs {
                    Some(signs) => s.mul(s.load(&signs[index]), scale),
                    None => scale,
                };
                let mut vector = s.mul(s.load(value), factor);
                vector = within_vector::<S, 1>(s, vector);
                vector = within_vector::<S, 2>(s, vector);
                vector = within_vector::<S, 4>(s, vector);
                vector = within_vector::<S, 8>(s, vector);
                *out = s.to_array(vector);
            }
            let mut distance = 1;
            while distance < block / LANES {
                between_vectors(s, out, distance);
                distance *= 2;
            }
        },
    );
}

/// Replaces lanes `a` and `b`, `DISTANCE` apart, with `a + b` and `a - b`.
#[inline(always)]
fn within_vector<S: Simd, const DISTANCE: usize>(s: S, vector: S::Floats) -> S::Floats {
    let lanes = s.to_array(vector);
    let mut partners = [0.0; LANES];
    let mut signs = [0.0; LANES];
    for lane in 0..LANES {
        partners[lane] = lanes[lane ^ DISTANCE];
        signs[lane] = if lane & DISTANCE == 0 { 1.0 } else { -1.0 };
    }
    s.fma(vector, s.load(&signs), s.load(&partners))
}

/// The same for whole vectors.
#[inline(always)]
fn between_vectors<S: Simd>(s: S, vectors: &mut [Column], distance: usize) {
    for run in vectors.chunks_exact_mut(2 * distance) {
        let (low, high) = run.split_at_mut(distance);
        for (low, high) in low.iter_mut().zip(high) {
            let a = s.load(low);
            let b = s.load(high);
            *low = s.to_array(s.add(a, b));
            *high = s.to_array(s.fma(b, s.splat(-1.0), a));
        }
    }
}
