//! How a screen lies in memory.
//!
//! The codes' top three bits are in *panels* of 16 rows, one in each lane, so that scoring all rows
//! needs no shuffle or fold. Each row's last bits are in a *record* of its own, so that a few
//! scattered rows cost few cache lines.

use bytemuck::{Pod, Zeroable};

use super::rotation::Rotation;
use crate::simd::{Bytes, Simd};

/// The step, in standard deviations, of the best uniform 16-level quantizer for a Gaussian.
pub(super) const STEP: f32 = 0.3352;
/// A code stands for `(code - CENTRE) × step`.
pub(super) const CENTRE: f32 = 7.5;

/// The columns in a *triple*: three vectors, whose bytes hold eight quads of 3-bit codes.
pub(super) const TRIPLE_COLS: usize = 32;
/// The columns in a vector of a record. Bit b of byte i belongs to column 64 × b + i.
pub(super) const RUN_COLS: usize = 8 * size_of::<Bytes>();

/// What a row's codes stand for, in one of the stages.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Precision {
    pub(super) step: f32,
    /// The deviation of a weight's rounding error.
    pub(super) deviation: f32,
}

impl Rotation {
    /// The vectors in a panel: its triples, then the rows' steps and deviations in the first stage.
    pub fn panel_len(&self) -> usize {
        3 * self.rotated_len().div_ceil(TRIPLE_COLS) + 2
    }

    /// The bytes in a record: its runs, then the row's step and deviation in each stage.
    pub fn record_len(&self) -> usize {
        self.rotated_len().div_ceil(RUN_COLS) * size_of::<Bytes>() + size_of::<[Precision; 2]>()
    }
}

/// Each vector of a triple takes two quads whole, and two bits of the last two quads.
#[inline(always)]
pub(super) fn pack<S: Simd>(s: S, quads: [S::Ints; 8]) -> [S::Ints; 3] {
    let third_bits = s.or(s.byte_field(quads[6], 2, 1), s.shl(s.byte_field(quads[7], 2, 1), 1));
    let mut triple = [s.byte_field(quads[6], 0, 2), s.byte_field(quads[7], 0, 2), third_bits];
    for i in 0..3 {
        triple[i] = s.or(s.shl(triple[i], 6), s.or(quads[2 * i], s.shl(quads[2 * i + 1], 3)));
    }
    triple
}

/// One of the quads that [`pack`] was given.
#[inline(always)]
pub(super) fn unpack<S: Simd>(s: S, triple: &[Bytes; 3], quad: usize) -> S::Ints {
    if quad < 6 {
        return s.byte_field(s.load_bytes(&triple[quad / 2]), 3 * (quad % 2) as u32, 3);
    }
    let third_bit = s.shr(s.load_bytes(&triple[2]), quad as u32 - 2);
    s.or(
        s.byte_field(s.load_bytes(&triple[quad - 6]), 6, 2),
        s.and(third_bit, s.splat_quad([4; 4])),
    )
}
