//! The same few bytes of 16 rows, checked once and then read without checks.

use bytemuck::{Pod, must_cast};

use super::Simd;
use crate::LANES;

/// `WIDTH` bytes from each of 16 rows.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'a, const WIDTH: usize> {
    bytes: &'a [u8],
    stride: usize,
    /// The starts of rows 0, 4, 8 and 12.
    bases: [*const u8; 4],
}

impl<'a, const WIDTH: usize> Strided<'a, WIDTH> {
    /// The rows start `stride` bytes apart. Panics if `bytes` does not hold them all.
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8], stride: usize) -> Self {
        assert!(stride <= usize::MAX / 32 && (LANES - 1) * stride + WIDTH <= bytes.len());
        let mut bases = [opaque(bytes.as_ptr()); 4];
        for i in 1..4 {
            bases[i] = opaque(bases[i - 1].wrapping_add(4 * stride));
        }
        Self { bytes, stride, bases }
    }

    #[inline(always)]
    fn read<T: Pod>(self, row: usize, at: usize) -> T {
        assert!(row < LANES && size_of::<T>() <= WIDTH && at <= WIDTH - size_of::<T>());
        // SAFETY: `new` checked that `WIDTH` bytes can be read from each of the 16 rows, and any
        // bytes are a valid `Pod`.
        unsafe { self.bases[row / 4].add(row % 4 * self.stride + at).cast::<T>().read_unaligned() }
    }

    /// The start of one row.
    #[inline(always)]
    pub(super) fn row<T: Pod>(self, row: usize) -> T {
        self.read(row, 0)
    }

    /// The f16 at byte `at` of each row.
    #[inline(always)]
    pub(crate) fn f16<S: Simd>(self, s: S, at: usize) -> S::Floats {
        let mut halves = [0u16; LANES];
        for row in 0..LANES {
            halves[row] = self.read(row, at);
        }
        s.load_f16(&must_cast(halves))
    }

    /// The 16 bytes from `at` of each row, as [`Simd::load_transposed`] gives them.
    #[inline(always)]
    pub(crate) fn words<S: Simd>(self, s: S, at: usize) -> [S::Ints; 4] {
        assert!(WIDTH >= 16 && at <= WIDTH - 16);
        let span = (LANES - 1) * self.stride + 16;
        // SAFETY: `new` checked that the last row's `WIDTH` bytes are in the slice, and these end
        // within them.
        let bytes = unsafe { self.bytes.get_unchecked(at..).get_unchecked(..span) };
        s.load_transposed(bytes, self.stride)
    }

    /// The 32 bytes from `at` of each row.
    #[inline(always)]
    pub(crate) fn eight_words<S: Simd>(self, s: S, at: usize) -> [S::Ints; 8] {
        let [a, b, c, d] = self.words(s, at);
        let [e, f, g, h] = self.words(s, at + 16);
        [a, b, c, d, e, f, g, h]
    }
}

/// Hides where a pointer came from. Otherwise the compiler keeps an offset for each of the 16 rows,
/// for which x86 has too few registers.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "nothing is read through it here")]
fn opaque(pointer: *const u8) -> *const u8 {
    #[cfg(target_arch = "x86_64")]
    {
        let mut pointer = pointer;
        // SAFETY: there is no instruction.
        unsafe {
            std::arch::asm!("/* {} */", inout(reg) pointer, options(pure, nomem, nostack, preserves_flags));
        }
        pointer
    }
    #[cfg(not(target_arch = "x86_64"))]
    pointer
}
