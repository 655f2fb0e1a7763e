//! A vector as two 256-bit registers.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::{Bytes, Simd, Strided, enter, per_register};
use crate::{Isa, LANES};

/// The permutation that swaps a register's second and third quarters.
const SWAP_MIDDLE: i32 = 0b11_01_10_00;

/// AVX2, with or without AVX-VNNI's `vpdpbusd`.
#[derive(Clone, Copy)]
pub(crate) struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    const ISA: Isa = if VNNI { Isa::AvxVnni } else { Isa::Avx2 };
    const WIDE: bool = false;
    const HAS_DOT: bool = VNNI;
    const DOT_TAKES_ANY_BYTE: bool = VNNI;
    const SIGNED_BIAS: i32 = if VNNI { 128 } else { 0 };

    type Floats = [__m256; 2];
    type Ints = [__m256i; 2];

    enter!("avx2,fma,f16c", if VNNI: "avxvnni");

    per_register! {
        add(a: Floats, b: Floats) -> Floats = _mm256_add_ps;
        mul(a: Floats, b: Floats) -> Floats = _mm256_mul_ps;
        fma(a: Floats, b: Floats, c: Floats) -> Floats = _mm256_fmadd_ps;
        to_floats(a: Ints) -> Floats = _mm256_cvtepi32_ps;
        add_i32(a: Ints, b: Ints) -> Ints = _mm256_add_epi32;
        and(a: Ints, b: Ints) -> Ints = _mm256_and_si256;
        or(a: Ints, b: Ints) -> Ints = _mm256_or_si256;
        xor(a: Ints, b: Ints) -> Ints = _mm256_xor_si256;
        mul_i32(a: Ints, b: Ints) -> Ints = _mm256_mullo_epi32;
        add_i8(a: Ints, b: Ints) -> Ints = _mm256_add_epi8;
        add_i16(a: Ints, b: Ints) -> Ints = _mm256_add_epi16;
        mul_i16(a: Ints, b: Ints) -> Ints = _mm256_mullo_epi16;
        dot_pairs(codes: Ints, values: Ints) -> Ints = _mm256_maddubs_epi16;
        zip_low(a: Ints, b: Ints) -> Ints = _mm256_unpacklo_epi8;
        zip_high(a: Ints, b: Ints) -> Ints = _mm256_unpackhi_epi8;
    }

    #[inline(always)]
    fn splat(self, x: f32) -> Self::Floats {
        // SAFETY: `self` proves that the CPU has AVX2.
        [unsafe { _mm256_set1_ps(x) }; 2]
    }

    #[inline(always)]
    fn sum(self, [low, high]: Self::Floats) -> f32 {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe { sum_of_eight(_mm256_add_ps(low, high)) }
    }

    #[inline(always)]
    fn load_f16(self, from: &[u8; 2 * LANES]) -> Self::Floats {
        let [low, high]: [__m128i; 2] = must_cast(*from);
        // SAFETY: `self` proves that the CPU has F16C.
        unsafe { [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)] }
    }

    #[inline(always)]
    fn load_bf16(self, from: &[u8; 2 * LANES]) -> Self::Floats {
        let [low, high]: [__m128i; 2] = must_cast(*from);
        // SAFETY: `self` proves that the CPU has AVX2.
        must_cast(unsafe {
            [
                _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(low)),
                _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(high)),
            ]
        })
    }

    #[inline(always)]
    fn splat_i32(self, x: i32) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX2.
        [unsafe { _mm256_set1_epi32(x) }; 2]
    }

    #[inline(always)]
    fn shr(self, [low, high]: Self::Ints, bits: u32) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let bits = _mm_cvtsi32_si128(bits as i32);
            [_mm256_srl_epi32(low, bits), _mm256_srl_epi32(high, bits)]
        }
    }

    #[inline(always)]
    fn shl(self, [low, high]: Self::Ints, bits: u32) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let bits = _mm_cvtsi32_si128(bits as i32);
            [_mm256_sll_epi32(low, bits), _mm256_sll_epi32(high, bits)]
        }
    }

    #[inline(always)]
    fn shuffle(self, table: &[u8; 16], [low, high]: Self::Ints) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let table = _mm256_broadcastsi128_si256(must_cast(*table));
            [_mm256_shuffle_epi8(table, low), _mm256_shuffle_epi8(table, high)]
        }
    }

    #[inline(always)]
    fn low_bytes(self, a: Self::Ints) -> [u8; LANES] {
        let [low, high] = self.and(a, self.splat_i32(0xff));
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            // Packing works within each half of a register, which the permutation makes up for.
            let words = _mm256_permute4x64_epi64::<SWAP_MIDDLE>(_mm256_packus_epi32(low, high));
            let [low, high] = must_cast(words);
            must_cast(_mm_packus_epi16(low, high))
        }
    }

    #[inline(always)]
    fn load_halves(self, low: &[u8; 32], high: &[u8; 32]) -> Self::Ints {
        [must_cast(*low), must_cast(*high)]
    }

    #[inline(always)]
    fn dot_step(
        self,
        mut partial: Self::Ints,
        codes: Self::Ints,
        values: Self::Ints,
    ) -> Self::Ints {
        for i in 0..2 {
            // SAFETY: `self` proves that the CPU has AVX2, and AVX-VNNI where that is used.
            partial[i] = unsafe {
                if VNNI {
                    _mm256_dpbusd_avx_epi32(partial[i], codes[i], values[i])
                } else {
                    _mm256_add_epi16(partial[i], _mm256_maddubs_epi16(codes[i], values[i]))
                }
            };
        }
        partial
    }

    #[inline(always)]
    fn dot_finish(self, partial: Self::Ints) -> Self::Ints {
        if VNNI {
            return partial;
        }
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let ones = _mm256_set1_epi16(1);
            [_mm256_madd_epi16(partial[0], ones), _mm256_madd_epi16(partial[1], ones)]
        }
    }

    #[inline(always)]
    fn dot_signed(self, mut sums: Self::Ints, codes: Self::Ints, values: Self::Ints) -> Self::Ints {
        for i in 0..2 {
            // SAFETY: `self` proves that the CPU has AVX2, and AVX-VNNI where that is used.
            sums[i] = unsafe {
                if VNNI {
                    let biased = _mm256_xor_si256(codes[i], _mm256_set1_epi8(i8::MIN));
                    _mm256_dpbusd_avx_epi32(sums[i], biased, values[i])
                } else {
                    // The sign moves to the value. A pair is at most 2 × 128 × 127, which fits.
                    let signed = _mm256_sign_epi8(values[i], codes[i]);
                    let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes[i]), signed);
                    _mm256_add_epi32(sums[i], _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
                }
            };
        }
        sums
    }

    #[inline(always)]
    fn sar(self, [low, high]: Self::Ints, bits: u32) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let bits = _mm_cvtsi32_si128(bits as i32);
            [_mm256_sra_epi32(low, bits), _mm256_sra_epi32(high, bits)]
        }
    }

    #[inline(always)]
    fn mul_low_bytes(self, [low, high]: Self::Ints, factor: u8) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let factor = _mm256_set1_epi16(factor.into());
            [_mm256_maddubs_epi16(low, factor), _mm256_maddubs_epi16(high, factor)]
        }
    }

    #[inline(always)]
    fn high_bytes(self, even: Self::Ints, mut odd: Self::Ints) -> Self::Ints {
        for i in 0..2 {
            // SAFETY: `self` proves that the CPU has AVX2.
            odd[i] = unsafe {
                _mm256_blendv_epi8(odd[i], _mm256_srli_epi16::<8>(even[i]), _mm256_set1_epi16(0xff))
            };
        }
        odd
    }

    #[inline(always)]
    fn negate_where(self, mut a: Self::Ints, flags: Self::Ints, bit: u32) -> Self::Ints {
        for i in 0..2 {
            // SAFETY: `self` proves that the CPU has AVX2.
            a[i] = unsafe {
                // A lane of zero would clear its value, so bit 0 is set.
                let flags = _mm256_or_si256(flags[i], _mm256_set1_epi16(1));
                _mm256_sign_epi16(a[i], _mm256_sll_epi16(flags, _mm_cvtsi32_si128(15 - bit as i32)))
            };
        }
        a
    }

    /// A shuffle picks bytes, so each table becomes its low bytes and then its high bytes.
    #[inline(always)]
    fn arrange_tables(self, mut tables: Self::Ints) -> Bytes {
        let planes = must_cast([[0u8, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15]; 2]);
        for table in &mut tables {
            // SAFETY: `self` proves that the CPU has AVX2.
            *table = unsafe {
                _mm256_permute4x64_epi64::<SWAP_MIDDLE>(_mm256_shuffle_epi8(*table, planes))
            };
        }
        must_cast(tables)
    }

    #[inline(always)]
    fn look_up(self, tables: &Bytes, indices: &[u8; 32]) -> [Self::Ints; 2] {
        let planes: [__m128i; 4] = must_cast(*tables);
        let mut out = [self.splat_i32(0); 2];
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            // Interleaving works within 128 bits, and so undoes this swap.
            let bytes = _mm256_permute4x64_epi64::<SWAP_MIDDLE>(must_cast(*indices));
            let nibbles = [_mm256_srli_epi16::<4>(bytes), bytes];
            for i in 0..2 {
                let masked = _mm256_and_si256(nibbles[i], _mm256_set1_epi8(15));
                let low = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(planes[2 * i]), masked);
                let high =
                    _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(planes[2 * i + 1]), masked);
                out[i] = [_mm256_unpacklo_epi8(low, high), _mm256_unpackhi_epi8(low, high)];
            }
        }
        out
    }

    #[inline(always)]
    fn load_transposed(self, from: &[u8], stride: usize) -> [Self::Ints; 4] {
        let rows = Strided::<16>::new(from, stride);
        let mut out = [self.splat_i32(0); 4];
        for half in 0..2 {
            // SAFETY: `self` proves that the CPU has AVX2.
            unsafe {
                // Register r holds rows r and r + 4; a 4 × 4 transpose does the rest.
                let mut v = [_mm256_setzero_si256(); 4];
                for r in 0..4 {
                    v[r] = _mm256_set_m128i(rows.row(8 * half + r + 4), rows.row(8 * half + r));
                }
                let low = [_mm256_unpacklo_epi32(v[0], v[1]), _mm256_unpacklo_epi32(v[2], v[3])];
                let high = [_mm256_unpackhi_epi32(v[0], v[1]), _mm256_unpackhi_epi32(v[2], v[3])];
                out[0][half] = _mm256_unpacklo_epi64(low[0], low[1]);
                out[1][half] = _mm256_unpackhi_epi64(low[0], low[1]);
                out[2][half] = _mm256_unpacklo_epi64(high[0], high[1]);
                out[3][half] = _mm256_unpackhi_epi64(high[0], high[1]);
            }
        }
        out
    }

    #[inline(always)]
    fn pin(self, [low, high]: Self::Ints) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe { [pin(low), pin(high)] }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        prefetch::<_MM_HINT_T0>(address);
    }

    #[inline(always)]
    fn prefetch_far(self, address: *const u8) {
        prefetch::<_MM_HINT_T1>(address);
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn pin(mut a: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(ymm_reg) a, options(nomem, nostack, preserves_flags)) };
    a
}

/// The last three folds of [`Simd::sum`].
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn sum_of_eight(a: __m256) -> f32 {
    let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
    let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
}

#[inline(always)]
pub(super) fn prefetch<const HINT: i32>(address: *const u8) {
    // SAFETY: every x86-64 CPU has the instruction, and it never faults.
    unsafe { _mm_prefetch::<HINT>(address.cast()) }
}
