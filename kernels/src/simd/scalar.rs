//! Vectors as arrays: the definition of what the other instruction sets must compute.

use std::array::from_fn;

use bytemuck::must_cast;
use half::f16;

use super::{Bytes, Simd, Strided};
use crate::{Isa, LANES};

/// A vector as 16-bit lanes.
type Words = [i16; 2 * LANES];

/// Plain Rust. On x86 it is compiled a second time with `FMA`, because baseline code calls a
/// function for each fused multiply-add.
#[derive(Clone, Copy)]
pub(crate) struct Scalar<const FMA: bool>(());

impl<const FMA: bool> Simd for Scalar<FMA> {
    const ISA: Isa = Isa::Scalar;
    const WIDE: bool = false;
    const HAS_DOT: bool = true;

    type Floats = [f32; LANES];
    type Ints = [i32; LANES];

    #[inline(always)]
    fn enter<R>(body: impl FnOnce(Self) -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        if FMA {
            #[target_feature(enable = "fma")]
            fn with_fma<S, R>(simd: S, body: impl FnOnce(S) -> R) -> R {
                body(simd)
            }
            assert!(Isa::has_fma());
            // SAFETY: the CPU has FMA, as just checked.
            return unsafe { with_fma(Self(()), body) };
        }
        body(Self(()))
    }

    #[inline]
    fn splat(self, x: f32) -> Self::Floats {
        [x; LANES]
    }

    #[inline]
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        from_fn(|i| a[i] + b[i])
    }

    #[inline]
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats {
        from_fn(|i| a[i] * b[i])
    }

    #[inline(always)]
    fn fma(self, a: Self::Floats, b: Self::Floats, mut c: Self::Floats) -> Self::Floats {
        for i in 0..LANES {
            c[i] = a[i].mul_add(b[i], c[i]);
        }
        c
    }

    #[inline]
    fn sum(self, mut a: Self::Floats) -> f32 {
        for half in [8, 4, 2, 1] {
            for i in 0..half {
                a[i] += a[i + half];
            }
        }
        a[0]
    }

    #[inline(never)]
    fn load_f16(self, from: &[u8; 2 * LANES]) -> Self::Floats {
        must_cast::<_, [u16; LANES]>(*from).map(|bits| f16::from_bits(bits).to_f32_const())
    }

    #[inline]
    fn load_bf16(self, from: &[u8; 2 * LANES]) -> Self::Floats {
        must_cast::<_, [u16; LANES]>(*from).map(|bits| f32::from_bits(u32::from(bits) << 16))
    }

    #[inline]
    fn to_floats(self, a: Self::Ints) -> Self::Floats {
        a.map(|lane| lane as f32)
    }

    #[inline]
    fn splat_i32(self, x: i32) -> Self::Ints {
        [x; LANES]
    }

    #[inline]
    fn add_i32(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        from_fn(|i| a[i].wrapping_add(b[i]))
    }

    #[inline]
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        from_fn(|i| a[i] & b[i])
    }

    #[inline]
    fn shr(self, a: Self::Ints, bits: u32) -> Self::Ints {
        a.map(|lane| (lane as u32 >> bits) as i32)
    }

    #[inline(never)]
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        from_fn(|i| a[i] | b[i])
    }

    #[inline(never)]
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        from_fn(|i| a[i] ^ b[i])
    }

    #[inline(never)]
    fn mul_i32(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        from_fn(|i| a[i].wrapping_mul(b[i]))
    }

    #[inline(never)]
    fn shl(self, a: Self::Ints, bits: u32) -> Self::Ints {
        a.map(|lane| lane << bits)
    }

    #[inline(never)]
    fn byte_field(self, a: Self::Ints, first: u32, bits: u32) -> Self::Ints {
        self.and(self.shr(a, first), self.splat_quad([(1 << bits) - 1; 4]))
    }

    #[inline(never)]
    fn shuffle(self, table: &[u8; 16], indices: Self::Ints) -> Self::Ints {
        must_cast(self.to_bytes(indices).map(|index| table[usize::from(index & 15)]))
    }

    #[inline]
    fn low_bytes(self, a: Self::Ints) -> [u8; LANES] {
        a.map(|lane| lane as u8)
    }

    #[inline]
    fn load_halves(self, low: &[u8; 32], high: &[u8; 32]) -> Self::Ints {
        must_cast([*low, *high])
    }

    #[inline(never)]
    fn dot_step(
        self,
        mut partial: Self::Ints,
        codes: Self::Ints,
        values: Self::Ints,
    ) -> Self::Ints {
        for byte in [0, 8, 16, 24] {
            for i in 0..LANES {
                let product =
                    i16::from((codes[i] >> byte) as u8) * i16::from((values[i] >> byte) as i8);
                partial[i] = partial[i].wrapping_add(product.into());
            }
        }
        partial
    }

    #[inline]
    fn dot_finish(self, partial: Self::Ints) -> Self::Ints {
        partial
    }

    #[inline(never)]
    fn dot_signed(self, mut sums: Self::Ints, codes: Self::Ints, values: Self::Ints) -> Self::Ints {
        for byte in [0, 8, 16, 24] {
            for i in 0..LANES {
                let product =
                    i16::from((codes[i] >> byte) as i8) * i16::from((values[i] >> byte) as i8);
                sums[i] = sums[i].wrapping_add(product.into());
            }
        }
        sums
    }

    #[inline]
    fn sar(self, a: Self::Ints, bits: u32) -> Self::Ints {
        a.map(|lane| lane >> bits)
    }

    #[inline]
    fn add_i8(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        let a = self.to_bytes(a);
        let b = self.to_bytes(b);
        must_cast::<Bytes, _>(from_fn(|i| a[i].wrapping_add(b[i])))
    }

    #[inline]
    fn add_i16(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        let a: Words = must_cast(a);
        let b: Words = must_cast(b);
        must_cast::<Words, _>(from_fn(|i| a[i].wrapping_add(b[i])))
    }

    #[inline(never)]
    fn mul_i16(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        let a: Words = must_cast(a);
        let b: Words = must_cast(b);
        must_cast::<Words, _>(from_fn(|i| a[i].wrapping_mul(b[i])))
    }

    #[inline(never)]
    fn mul_low_bytes(self, a: Self::Ints, factor: u8) -> Self::Ints {
        must_cast(must_cast::<_, Words>(a).map(|lane| (lane & 0xff) * i16::from(factor)))
    }

    #[inline(never)]
    fn dot_pairs(self, codes: Self::Ints, values: Self::Ints) -> Self::Ints {
        let codes = self.to_bytes(codes);
        let values = self.to_bytes(values);
        let product = |i: usize| i16::from(codes[i]) * i16::from(values[i] as i8);
        must_cast::<Words, _>(from_fn(|i| product(2 * i) + product(2 * i + 1)))
    }

    #[inline(never)]
    fn zip_low(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        let both = [self.to_bytes(a), self.to_bytes(b)];
        must_cast::<Bytes, _>(from_fn(|i| both[i % 2][i / 16 * 16 + i % 16 / 2]))
    }

    #[inline(never)]
    fn zip_high(self, a: Self::Ints, b: Self::Ints) -> Self::Ints {
        let both = [self.to_bytes(a), self.to_bytes(b)];
        must_cast::<Bytes, _>(from_fn(|i| both[i % 2][i / 16 * 16 + i % 16 / 2 + 8]))
    }

    #[inline(never)]
    fn high_bytes(self, even: Self::Ints, odd: Self::Ints) -> Self::Ints {
        let even = self.to_bytes(even);
        let odd = self.to_bytes(odd);
        must_cast::<Bytes, _>(from_fn(|i| if i % 2 == 0 { even[i + 1] } else { odd[i] }))
    }

    #[inline(never)]
    fn negate_where(self, a: Self::Ints, flags: Self::Ints, bit: u32) -> Self::Ints {
        let a: Words = must_cast(a);
        let flags: Words = must_cast(flags);
        must_cast::<Words, _>(from_fn(|i| a[i].wrapping_mul(1 - 2 * (flags[i] >> bit & 1))))
    }

    #[inline]
    fn arrange_tables(self, tables: Self::Ints) -> Bytes {
        must_cast(tables)
    }

    #[inline(never)]
    fn look_up(self, tables: &Bytes, indices: &[u8; 32]) -> [Self::Ints; 2] {
        let [first, second]: [[i16; 16]; 2] = must_cast(*tables);
        let high = indices.map(|byte| first[usize::from(byte >> 4)]);
        must_cast([high, indices.map(|byte| second[usize::from(byte & 15)])])
    }

    #[inline(never)]
    fn load_transposed(self, from: &[u8], stride: usize) -> [Self::Ints; 4] {
        let rows = Strided::<16>::new(from, stride);
        from_fn(|j| from_fn(|r| rows.row::<[i32; 4]>(r)[j]))
    }

    #[inline]
    fn prefetch(self, _address: *const u8) {}

    #[inline]
    fn prefetch_far(self, _address: *const u8) {}
}
