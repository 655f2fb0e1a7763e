//! What takes a group's quads as they are decoded.

use crate::simd::Simd;

/// Takes quads in the forms in which layouts hold them. Only plain codes must be handled: the other
/// forms are turned into those, unless a sink has a shorter way.
pub(crate) trait Sink<S: Simd> {
    /// The codes that meet the activations from `4 × quad` on.
    fn codes(&mut self, s: S, quad: usize, codes: S::Ints);

    /// Codes that still lie in bits 2 and 3 of their bytes.
    #[inline(always)]
    fn fourfold_codes(&mut self, s: S, quad: usize, codes: S::Ints) {
        self.codes(s, quad, s.shr(codes, 2));
    }

    /// Bytes of five base-3 digits, which are the quads from `first` that lie `gap` apart.
    #[inline(always)]
    fn five_digits(&mut self, s: S, bytes: S::Ints, first: usize, gap: usize) {
        extract_digits(s, bytes, first, gap, self);
    }
}

/// Keeps the quads in order.
impl<S: Simd> Sink<S> for [S::Ints] {
    #[inline(always)]
    fn codes(&mut self, _: S, quad: usize, codes: S::Ints) {
        self[quad] = codes;
    }
}

/// Hands `sink` the digits of [`Sink::five_digits`] as plain codes.
#[inline(always)]
pub(super) fn extract_digits<S: Simd>(
    s: S,
    bytes: S::Ints,
    first: usize,
    gap: usize,
    sink: &mut (impl Sink<S> + ?Sized),
) {
    let mut fractions = Fractions::<S>::new(s, bytes);
    for pair in 0..2 {
        let digits = fractions.two_digits(s);
        sink.codes(s, first + 2 * pair * gap, digits[0]);
        sink.codes(s, first + (2 * pair + 1) * gap, digits[1]);
    }
    sink.codes(s, first + 4 * gap, fractions.carry(s, 3));
}

/// A byte holds base-3 digits as a fraction of 256, so multiplying it by three carries out the next
/// digit. Here each byte has a 16-bit lane, whose high half takes what is carried.
pub(super) struct Fractions<S: Simd> {
    even: S::Ints,
    odd: S::Ints,
}

impl<S: Simd> Fractions<S> {
    #[inline(always)]
    pub(super) fn new(s: S, bytes: S::Ints) -> Self {
        Self { even: bytes, odd: s.shr(bytes, 8) }
    }

    #[inline(always)]
    fn carry(&mut self, s: S, factor: u8) -> S::Ints {
        self.even = s.mul_low_bytes(self.even, factor);
        self.odd = s.mul_low_bytes(self.odd, factor);
        s.high_bytes(self.even, self.odd)
    }

    /// Two at once are cheaper than one after the other.
    #[inline(always)]
    pub(super) fn two_digits(&mut self, s: S) -> [S::Ints; 2] {
        const THIRDS: [u8; 16] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0];
        const REMAINDERS: [u8; 16] = [0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0];
        let both = self.carry(s, 9);
        [s.shuffle(&THIRDS, both), s.shuffle(&REMAINDERS, both)]
    }
}
