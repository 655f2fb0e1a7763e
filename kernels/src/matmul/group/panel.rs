//! Decoded groups, kept in scratch in one form for every layout.

use bytemuck::{Pod, Zeroable};

use super::sink::Sink;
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

impl<S: Simd> Sink<S> for Stored {
    #[inline(always)]
    fn codes(&mut self, s: S, quad: usize, codes: S::Ints) {
        self.codes[quad] = s.to_bytes(codes);
    }
}

/// A [`Packing`] as a value, so that the code that reads panels is compiled once for all of them.
pub(super) struct Decoder {
    /// The bytes in a group.
    pub(super) bytes: usize,
    pub(super) transposed: bool,
    /// Fills `panel` from the groups that start `rows`, and meanwhile prefetches those that lie
    /// `ahead` bytes further on. It returns whether each group has one scale.
    pub(super) unpack: Unpack,
}

type Unpack = fn(rows: &[u8], stride: usize, ahead: usize, panel: &mut [Stored]) -> bool;

impl Decoder {
    pub(super) fn new<S: Simd, P: Packing>() -> Self {
        Self { bytes: P::BYTES, transposed: P::TRANSPOSED, unpack: unpack::<S, P> }
    }
}

fn unpack<S: Simd, P: Packing>(
    rows: &[u8],
    stride: usize,
    ahead: usize,
    panel: &mut [Stored],
) -> bool {
    S::enter(
        #[inline(always)]
        move |s| {
            let later = rows.as_ptr().wrapping_add(ahead);
            prefetch_rows(s, later, stride);
            let mut differences = s.splat_i32(0);
            for (group, stored) in panel.iter_mut().enumerate() {
                prefetch_rows(s, later.wrapping_add((group + 1) * P::BYTES - 1), stride);
                let scales = P::decode(s, &rows[group * P::BYTES..], stride, stored);
                stored.scales = [s.to_array(scales[0]), s.to_array(scales[1])];
                differences = s.or(differences, differing_bits(s, scales));
            }
            s.is_zero(differences)
        },
    )
}

/// Sixteen short streams defeat the hardware's prefetcher.
#[inline(always)]
fn prefetch_rows<S: Simd>(s: S, first: *const u8, stride: usize) {
    for row in 0..LANES {
        s.prefetch_far(first.wrapping_add(row * stride));
    }
}

#[inline(always)]
pub(super) fn differing_bits<S: Simd>(s: S, [first, second]: [S::Floats; 2]) -> S::Ints {
    s.xor(bytemuck::must_cast(first), bytemuck::must_cast(second))
}
