//! What a block format provides, and how its rows are walked.

use std::ops::Range;

use crate::matmul::input::BLOCK_LEN;
use crate::simd::Simd;
use crate::{LANES, Layout};

/// A *quad* is four neighbouring codes, which fill one lane. A group is this many vectors of them.
pub(super) const QUADS: usize = BLOCK_LEN / 4;

const CACHE_LINE: usize = 64;

/// 32 columns of 16 rows. A weight is `(code - offset) × scale + minimum`.
pub(crate) struct Group<S: Simd> {
    pub(super) codes: [S::Ints; QUADS],
    /// One for each 16 columns, or only the first, as the [`Scheme`] says.
    pub(super) scales: [S::Floats; 2],
    pub(super) minimums: [S::Floats; 2],
    /// Two-bit codes may be masked out without being shifted all the way down, which leaves them
    /// 2ⁿ times too large. This is n for the even quads, and for the odd ones. A GEMV then shifts
    /// two sums instead of eight vectors of codes.
    pub(super) raised: [u32; 2],
}

impl<S: Simd> Group<S> {
    /// A group with one scale, no minimum, and codes yet to be filled in.
    #[inline(always)]
    pub(super) fn scaled(s: S, scale: S::Floats) -> Self {
        Self {
            codes: [s.splat_i32(0); QUADS],
            scales: [scale; 2],
            minimums: [s.splat(0.0); 2],
            raised: [0; 2],
        }
    }

    /// Takes one quad's codes from the two bits from `first` of every byte of `word`.
    #[inline(always)]
    pub(super) fn set_two_bits(&mut self, s: S, quad: usize, word: S::Ints, first: u32) {
        let raised = if const { S::WIDE } { first % 4 } else { 0 };
        self.codes[quad] = s.and(s.shr(word, first - raised), s.splat_quad([3 << raised; 4]));
        self.raised[quad % 2] = raised;
    }

    /// Takes the codes from the same bits of every byte of `words`.
    #[inline(always)]
    pub(super) fn with_field(
        mut self,
        s: S,
        words: &[S::Ints; QUADS],
        first: usize,
        bits: u32,
    ) -> Self {
        for i in 0..QUADS {
            self.codes[i] = s.byte_field(words[i], first as u32, bits);
        }
        self
    }
}

/// What the arithmetic must know about a format. Formats that agree on it share a GEMM.
pub(crate) trait Scheme {
    /// No code is larger. [`SIGNED`] stands for any signed byte.
    const MAX_CODE: usize;
    /// How many scales a group has: 1 or 2.
    const PARTS: usize;
    /// Whether each scale comes with a minimum, in which case codes have no offset.
    const MINIMUM: bool;
}

/// The [`Scheme::MAX_CODE`] of formats whose codes are signed bytes.
pub(crate) const SIGNED: usize = 128;

/// The [`Scheme`] with these constants.
pub(crate) struct Codes<const MAX: usize, const PARTS: usize, const MINIMUM: bool>;

impl<const MAX: usize, const PARTS: usize, const MINIMUM: bool> Scheme
    for Codes<MAX, PARTS, MINIMUM>
{
    const MAX_CODE: usize = MAX;
    const PARTS: usize = PARTS;
    const MINIMUM: bool = MINIMUM;
}

/// A block format.
pub(crate) trait Format {
    const LAYOUT: Layout;
    /// The code that means zero.
    const OFFSET: i32 = 0;
    /// Whether a group's columns come [`crate::matmul::input::transposed`].
    const TRANSPOSED: bool = false;
    /// The weights in a block.
    const WEIGHTS: usize = Self::LAYOUT.block().unwrap().0;
    /// The bytes in a block.
    const BYTES: usize = Self::LAYOUT.block().unwrap().1;

    type Scheme: Scheme;

    /// Emits in column order the groups of one block of 16 rows, which start `stride` bytes apart.
    fn decode<S: Simd>(s: S, bytes: &[u8], stride: usize, emit: impl FnMut(Group<S>));
}

/// The bytes of the 16 rows from `first`. Where the matrix ends sooner, its last rows are copied
/// to `spare`; the lanes beyond them compute on zeros, and are never stored.
pub(crate) fn sixteen_rows<'a>(
    data: &'a [u8],
    stride: usize,
    first: usize,
    spare: &'a mut [u8],
) -> &'a [u8] {
    let rest = &data[first * stride..];
    rest.get(..LANES * stride).unwrap_or_else(|| {
        spare[..rest.len()].copy_from_slice(rest);
        spare[rest.len()..].fill(0);
        spare
    })
}

/// Weights to ask for while a group is used, a line with each quad. That is faster than a burst.
#[derive(Clone, Copy)]
pub(super) struct Later {
    start: *const u8,
    lines: usize,
}

impl Later {
    pub(super) const NOTHING: Self = Self { start: std::ptr::null(), lines: 0 };

    #[inline(always)]
    pub(super) fn prefetch<S: Simd>(self, s: S, quad: usize) {
        if quad < self.lines {
            s.prefetch_far(self.start.wrapping_add(quad * CACHE_LINE));
        }
    }
}

/// Decodes a range of the blocks of 16 rows, and hands `sink` each group with its index among
/// those emitted.
///
/// Sixteen short streams defeat the hardware's prefetcher. So with each group comes its share of the
/// rows that start `ahead` bytes later, in address order.
#[inline(always)]
pub(super) fn decode_rows<S: Simd, B: Format>(
    s: S,
    rows: &[u8],
    stride: usize,
    blocks: Range<usize>,
    ahead: usize,
    mut sink: impl FnMut(usize, Group<S>, Later),
) {
    // The bytes that 16 rows spend on one group.
    let pace = LANES * B::BYTES / (B::WEIGHTS / BLOCK_LEN);
    let mut wanted = rows.as_ptr().wrapping_add(ahead + blocks.start * LANES * B::BYTES);
    let mut index = 0;
    for block in blocks {
        B::decode(
            s,
            &rows[block * B::BYTES..],
            stride,
            #[inline(always)]
            |group| {
                let mut later = Later { start: wanted, lines: pace.div_ceil(CACHE_LINE) };
                // Q8_0 has more lines than quads, and is the faster for asking early.
                if later.lines > QUADS {
                    (0..later.lines).for_each(|line| later.prefetch(s, line));
                    later = Later::NOTHING;
                }
                sink(index, group, later);
                wanted = wanted.wrapping_add(pace);
                index += 1;
            },
        );
    }
}
