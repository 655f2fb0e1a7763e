//! How a page holds keys and values.

use crate::LANES;
use crate::elementwise::math::to_f16;
use crate::simd::Simd;

/// The positions in a page.
pub const PAGE: usize = 128;

/// Sixteen f16 values.
pub type Halves = [u8; 2 * LANES];

/// The sizes that follow from a head's width.
///
/// A page is its keys, as `[PAGE / 16][head size]` vectors of 16 positions, then its values, as
/// `[PAGE][head size / 16]` vectors of 16 dimensions.
#[derive(Clone, Copy, Debug)]
pub struct HeadSize(pub usize);

impl HeadSize {
    pub(super) fn vectors(self) -> usize {
        self.0.div_ceil(LANES)
    }

    pub(super) fn keys_len(self) -> usize {
        PAGE / LANES * self.0
    }

    /// The length of a page.
    pub fn page_len(self) -> usize {
        self.keys_len() + PAGE * self.vectors()
    }

    /// The length of a partial: the weighted values, then a vector with the maximum and the sum.
    pub fn partial_len(self) -> usize {
        self.vectors() + 1
    }
}

/// Writes a key and a value, which must be within the range of f16, into a page.
pub(crate) fn store<S: Simd>(page: &mut [Halves], slot: usize, key: &[f32], value: &[f32]) {
    let size = HeadSize(key.len());
    let (keys, values) = page.split_at_mut(size.keys_len());
    let keys = &mut keys[slot / LANES * size.0..][..size.0];
    let values = values[slot * size.vectors()..][..size.vectors()].as_flattened_mut();
    S::enter(
        #[inline(always)]
        |_| {
            // A key is scattered over the page. It is first rounded into the value's place, where
            // it is contiguous and so the rounding vectorizes.
            let halves = values.as_chunks_mut().0;
            round_to_f16(key, halves);
            for (positions, half) in keys.iter_mut().zip(&*halves) {
                positions.as_chunks_mut().0[slot % LANES] = *half;
            }
            round_to_f16(value, halves);
        },
    );
}

#[inline(always)]
fn round_to_f16(from: &[f32], to: &mut [[u8; 2]]) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = to_f16(from).to_le_bytes();
    }
}
