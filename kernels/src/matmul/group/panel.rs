//! Decoded groups, kept in scratch in one form for every layout.

use bytemuck::{Pod, Zeroable};

use super::{Packing, QUADS};
use crate::simd::{Bytes, Simd};
use crate::{Column, LANES};

/// One group of 16 rows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Stored {
    pub(super) codes: [Bytes; QUADS],
    /// Those of the group's first half, and of its second.
    pub(super) scales: [Column; 2],
    /// Written by [`super::pairs::prepare`].
    pub(super) pair_offsets: Bytes,
}

/// A [`Packing`] as a value, so that the code that reads panels is compiled once for all of them.
pub(super) struct Decoder {
    /// The bytes in a group.
    pub(super) bytes: usize,
    pub(super) transposed: bool,
    /// Fills `panel` from the groups that start `rows`, and meanwhile prefetches as many bytes from
    /// `ahead`. It returns whether each group has one scale.
    pub(super) unpack: Unpack,
}

type Unpack = fn(rows: &[u8], stride: usize, ahead: *const u8, panel: &mut [Stored]) -> bool;

impl Decoder {
    pub(super) fn new<S: Simd, P: Packing>() -> Self {
        Self { bytes: P::BYTES, transposed: P::TRANSPOSED, unpack: unpack::<S, P> }
    }
}

fn unpack<S: Simd, P: Packing>(
    rows: &[u8],
    stride: usize,
    ahead: *const u8,
    panel: &mut [Stored],
) -> bool {
    S::enter(
        #[inline(always)]
        move |s| {
            let mut differences = s.splat_i32(0);
            for (group, stored) in panel.iter_mut().enumerate() {
                prefetch_group::<S, P>(s, ahead, group);
                let scales = P::decode(
                    s,
                    &rows[group * P::BYTES..],
                    stride,
                    #[inline(always)]
                    |quad| stored.codes[quad.index] = s.to_bytes(quad.codes(s)),
                );
                stored.scales = [s.to_array(scales[0]), s.to_array(scales[1])];
                differences = s.or(differences, differing_bits(s, scales));
            }
            s.is_zero(differences)
        },
    )
}

/// Sixteen short streams defeat the hardware's prefetcher. So for each group that a kernel reads,
/// it asks for as many bytes of later rows, in address order.
#[inline(always)]
pub(super) fn prefetch_group<S: Simd, P: Packing>(s: S, later_rows: *const u8, group: usize) {
    for offset in (0..LANES * P::BYTES).step_by(size_of::<Bytes>()) {
        s.prefetch_far(later_rows.wrapping_add(group * LANES * P::BYTES + offset));
    }
}

#[inline(always)]
pub(super) fn differing_bits<S: Simd>(s: S, [first, second]: [S::Floats; 2]) -> S::Ints {
    s.xor(bytemuck::must_cast(first), bytemuck::must_cast(second))
}
