//! The random rotation that rows and inputs both go through.

use bytemuck::must_cast;

use crate::buffer::Buffers;
use crate::simd::Simd;
use crate::{Column, LANES, Scratch};

const PASSES: usize = 4;

/// A fixed orthogonal map: passes of random signs, 8-point Hadamard transforms and a shuffle.
pub struct Rotation {
    cols: usize,
    /// For each pass and dimension, ±1/√8.
    signs: Vec<f32>,
}

impl Rotation {
    /// The rotation for vectors of `cols` values.
    pub fn new(cols: usize) -> Self {
        let mut state = 0x9e37_79b9_7f4a_7c15_u64;
        let mut sign = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            if state >> 63 == 0 { 0.125f32.sqrt() } else { -(0.125f32.sqrt()) }
        };
        Self { cols, signs: (0..PASSES * cols.next_multiple_of(LANES)).map(|_| sign()).collect() }
    }

    /// The length of a rotated vector.
    pub fn rotated_len(&self) -> usize {
        self.cols.next_multiple_of(LANES)
    }

    /// Rotates 16 rows, given one after another, and returns them with one row in each lane.
    #[inline(always)]
    pub(super) fn apply<'a, S: Simd>(
        &self,
        s: S,
        rows: &[f32],
        buffers: &mut Buffers<'a>,
    ) -> &'a [Column] {
        let len = self.rotated_len();
        let mut from = buffers.take::<Column>(len);
        let mut to = buffers.take::<Column>(len);
        for (i, columns) in from.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            *columns = must_cast(s.load_transposed(bytemuck::cast_slice(&rows[4 * i..]), 4 * len));
        }
        for signs in self.signs.chunks_exact(len) {
            for (i, out) in to.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                let mut v = [s.splat(0.0); 8];
                for j in 0..8 {
                    v[j] = s.mul(s.load(&from[i + j * (len / 8)]), s.splat(signs[8 * i + j]));
                }
                for distance in [1, 2, 4] {
                    for j in 0..8 {
                        if j & distance == 0 {
                            let a = v[j];
                            let b = v[j + distance];
                            v[j] = s.add(a, b);
                            v[j + distance] = s.fma(b, s.splat(-1.0), a);
                        }
                    }
                }
                *out = must_cast(v);
            }
            std::mem::swap(&mut from, &mut to);
        }
        from
    }
}

/// Rotates, in place, 16 vectors of [`Rotation::rotated_len`] values.
pub(crate) fn rotate<S: Simd>(rotation: &Rotation, rows: &mut [f32], scratch: &mut Scratch) {
    S::enter(
        #[inline(always)]
        |s| {
            let columns = rotation.apply(s, rows, &mut scratch.buffers());
            for (lane, row) in rows.chunks_exact_mut(columns.len()).enumerate().take(LANES) {
                for (value, column) in row.iter_mut().zip(columns) {
                    *value = column[lane];
                }
            }
        },
    );
}
