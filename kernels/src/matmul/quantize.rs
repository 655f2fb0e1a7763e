//! Rounding float weights to Q8_0 and Q4_0, to the same bytes as llama.cpp.

use half::f16;

use crate::NotFinite;

/// The weights in a block of either layout.
pub const BLOCK: usize = 32;

/// Appends `weights` to `out` as Q8_0 blocks. Fails if a weight is not finite, or a scale would not
/// be; `out` then ends with the blocks before it.
///
/// # Panics
/// If `weights` is not whole blocks.
pub fn q8_0(weights: &[f32], out: &mut Vec<u8>) -> Result<(), NotFinite> {
    for block in blocks(weights) {
        let factor = push_scale(extreme(block)?.abs() / 127.0, out)?;
        out.extend(block.iter().map(|weight| (weight * factor).round() as i8 as u8));
    }
    Ok(())
}

/// As [`q8_0`], for Q4_0.
pub fn q4_0(weights: &[f32], out: &mut Vec<u8>) -> Result<(), NotFinite> {
    for block in blocks(weights) {
        // The largest weight gets the level -8, which has no positive twin.
        let factor = push_scale(extreme(block)? / -8.0, out)?;
        let code = |i: usize| ((block[i] * factor + 8.5) as u8).min(15);
        out.extend((0..BLOCK / 2).map(|i| code(i) | code(i + BLOCK / 2) << 4));
    }
    Ok(())
}

fn blocks(weights: &[f32]) -> &[[f32; BLOCK]] {
    assert!(weights.len().is_multiple_of(BLOCK));
    weights.as_chunks().0
}

/// The first weight of the largest magnitude.
fn extreme(block: &[f32; BLOCK]) -> Result<f32, NotFinite> {
    let found =
        block.iter().fold(0f32, |max, &weight| if weight.abs() > max.abs() { weight } else { max });
    if block.iter().all(|weight| weight.is_finite()) { Ok(found) } else { Err(NotFinite) }
}

/// Appends a block's scale, and returns the factor that turns its weights into levels.
fn push_scale(scale: f32, out: &mut Vec<u8>) -> Result<f32, NotFinite> {
    let stored = f16::from_f32(scale);
    if !stored.is_finite() {
        return Err(NotFinite);
    }
    out.extend(stored.to_le_bytes());
    Ok(if scale == 0.0 { 0.0 } else { 1.0 / scale })
}
