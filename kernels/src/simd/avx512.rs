//! A vector as one 512-bit register.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::avx2::{prefetch, sum_of_eight};
use super::{Bytes, Simd, Strided, enter, look_up_one_by_one, per_register};
use crate::{Isa, LANES};

/// AVX-512, with or without `vpdpbusd`.
#[derive(Clone, Copy)]
pub(crate) struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    const ISA: Isa = if VNNI { Isa::Avx512Vnni } else { Isa::Avx512 };
    const WIDE: bool = true;
    const HAS_DOT: bool = VNNI;
    const DOT_TAKES_ANY_BYTE: bool = VNNI;
    const SIGNED_BIAS: i32 = if VNNI { 128 } else { 0 };

    type Floats = [__m512; 1];
    type Ints = [__m512i; 1];

    enter!("avx512f,avx512bw,avx512dq,avx512vl", if VNNI: "avx512vnni");

    per_register! {
        add(a: Floats, b: Floats) -> Floats = _mm512_add_ps;
        mul(a: Floats, b: Floats) -> Floats = _mm512_mul_ps;
        fma(a: Floats, b: Floats, c: Floats) -> Floats = _mm512_fmadd_ps;
        to_floats(a: Ints) -> Floats = _mm512_cvtepi32_ps;
        add_i32(a: Ints, b: Ints) -> Ints = _mm512_add_epi32;
        and(a: Ints, b: Ints) -> Ints = _mm512_and_si512;
        or(a: Ints, b: Ints) -> Ints = _mm512_or_si512;
        xor(a: Ints, b: Ints) -> Ints = _mm512_xor_si512;
        mul_i32(a: Ints, b: Ints) -> Ints = _mm512_mullo_epi32;
        add_i8(a: Ints, b: Ints) -> Ints = _mm512_add_epi8;
        add_i16(a: Ints, b: Ints) -> Ints = _mm512_add_epi16;
        mul_i16(a: Ints, b: Ints) -> Ints = _mm512_mullo_epi16;
        dot_pairs(codes: Ints, values: Ints) -> Ints = _mm512_maddubs_epi16;
        zip_low(a: Ints, b: Ints) -> Ints = _mm512_unpacklo_epi8;
        zip_high(a: Ints, b: Ints) -> Ints = _mm512_unpackhi_epi8;
    }

    #[inline(always)]
    fn splat(self, x: f32) -> Self::Floats {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe { _mm512_set1_ps(x) }]
    }

    #[inline(always)]
    fn sum(self, [a]: Self::Floats) -> f32 {
        // SAFETY: `self` proves that the CPU has AVX-512, and with it AVX2.
        unsafe {
            sum_of_eight(_mm256_add_ps(_mm512_castps512_ps256(a), _mm512_extractf32x8_ps::<1>(a)))
        }
    }

    #[inline(always)]
    fn load_f16(self, from: &[u8; 2 * LANES]) -> Self::Floats {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe { _mm512_cvtph_ps(must_cast(*from)) }]
    }

    #[inline(always)]
    fn load_bf16(self, from: &[u8; 2 * LANES]) -> Self::Floats {
        // SAFETY: `self` proves that the CPU has AVX-512.
        must_cast(unsafe { _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(must_cast(*from))) })
    }

    #[inline(always)]
    fn splat_i32(self, x: i32) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe { _mm512_set1_epi32(x) }]
    }

    /// Written out, because the compiler turns the default's loop into slow gathers across a tile's
    /// sums.
    #[inline(always)]
    fn sum_i32(self, [a]: Self::Ints) -> i32 {
        // SAFETY: `self` proves that the CPU has AVX-512.
        unsafe { _mm512_reduce_add_epi32(a) }
    }

    #[inline(always)]
    fn shr(self, [a]: Self::Ints, bits: u32) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe { _mm512_srl_epi32(a, _mm_cvtsi32_si128(bits as i32)) }]
    }

    #[inline(always)]
    fn shl(self, [a]: Self::Ints, bits: u32) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe { _mm512_sll_epi32(a, _mm_cvtsi32_si128(bits as i32)) }]
    }

    #[inline(always)]
    fn shuffle(self, table: &[u8; 16], [indices]: Self::Ints) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe { _mm512_shuffle_epi8(_mm512_broadcast_i32x4(must_cast(*table)), indices) }]
    }

    #[inline(always)]
    fn low_bytes(self, [a]: Self::Ints) -> [u8; LANES] {
        // SAFETY: `self` proves that the CPU has AVX-512.
        must_cast(unsafe { _mm512_cvtepi32_epi8(a) })
    }

    #[inline(always)]
    fn load_halves(self, low: &[u8; 32], high: &[u8; 32]) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe {
            _mm512_inserti64x4::<1>(_mm512_castsi256_si512(must_cast(*low)), must_cast(*high))
        }]
    }

    #[inline(always)]
    fn dot_step(
        self,
        [partial]: Self::Ints,
        [codes]: Self::Ints,
        [values]: Self::Ints,
    ) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512, and VNNI where that is used.
        [unsafe {
            if VNNI {
                _mm512_dpbusd_epi32(partial, codes, values)
            } else {
                _mm512_add_epi16(partial, _mm512_maddubs_epi16(codes, values))
            }
        }]
    }

    #[inline(always)]
    fn dot_finish(self, [partial]: Self::Ints) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [if VNNI { partial } else { unsafe { _mm512_madd_epi16(partial, _mm512_set1_epi16(1)) } }]
    }

    #[inline(always)]
    fn dot_signed(
        self,
        [sums]: Self::Ints,
        [codes]: Self::Ints,
        [values]: Self::Ints,
    ) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512, and VNNI where that is used.
        [unsafe {
            if VNNI {
                _mm512_dpbusd_epi32(
                    sums,
                    _mm512_xor_si512(codes, _mm512_set1_epi8(i8::MIN)),
                    values,
                )
            } else {
                // The sign moves to the value. A pair is at most 2 × 128 × 127, which fits.
                let negative = _mm512_movepi8_mask(codes);
                let signed = _mm512_mask_sub_epi8(values, negative, _mm512_setzero_si512(), values);
                let pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(codes), signed);
                _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)))
            }
        }]
    }

    #[inline(always)]
    fn sar(self, [a]: Self::Ints, bits: u32) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe { _mm512_sra_epi32(a, _mm_cvtsi32_si128(bits as i32)) }]
    }

    #[inline(always)]
    fn mul_low_bytes(self, [a]: Self::Ints, factor: u8) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe { _mm512_maddubs_epi16(a, _mm512_set1_epi16(factor.into())) }]
    }

    #[inline(always)]
    fn high_bytes(self, [even]: Self::Ints, [odd]: Self::Ints) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe { high_bytes(even, odd) }]
    }

    #[inline(always)]
    fn negate_where(self, [a]: Self::Ints, [flags]: Self::Ints, bit: u32) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe {
            let chosen = _mm512_test_epi16_mask(flags, _mm512_set1_epi16(1 << bit));
            _mm512_mask_sub_epi16(a, chosen, _mm512_setzero_si512(), a)
        }]
    }

    #[inline(always)]
    fn arrange_tables(self, tables: Self::Ints) -> Bytes {
        must_cast(tables)
    }

    #[inline(always)]
    fn look_up(self, tables: &Bytes, indices: &[u8; 32]) -> [Self::Ints; 2] {
        // SAFETY: `self` proves that the CPU has AVX-512.
        unsafe {
            // The permutation reads five bits of each index, of which the fifth picks the table.
            let bytes = _mm512_cvtepu8_epi16(must_cast(*indices));
            let first = _mm512_srli_epi16::<4>(bytes);
            let second = _mm512_or_si512(bytes, _mm512_set1_epi16(16));
            let tables = must_cast(*tables);
            [[_mm512_permutexvar_epi16(first, tables)], [_mm512_permutexvar_epi16(second, tables)]]
        }
    }

    /// A permutation looks among 64 entries, and each further bit of the index halves the results.
    #[inline(always)]
    fn look_up_all(self, table: &[u16], vectors: &mut [Self::Ints]) {
        /// With more, plain loads are faster.
        const MOST_RUNS: usize = 16;
        let runs = table.as_chunks::<64>().0;
        if runs.len() > MOST_RUNS {
            return look_up_one_by_one(table, bytemuck::cast_slice_mut(vectors));
        }
        for [indices] in vectors {
            // SAFETY: `self` proves that the CPU has AVX-512.
            unsafe {
                let mut found = [*indices; MOST_RUNS];
                for run in 0..runs.len() {
                    let [low, high] = must_cast(runs[run]);
                    found[run] = _mm512_permutex2var_epi16(low, *indices, high);
                }
                for bit in 0..runs.len().ilog2() {
                    let is_set = _mm512_test_epi16_mask(*indices, _mm512_set1_epi16(64 << bit));
                    for i in 0..runs.len() >> (bit + 1) {
                        found[i] = _mm512_mask_blend_epi16(is_set, found[2 * i], found[2 * i + 1]);
                    }
                }
                *indices = found[0];
            }
        }
    }

    #[inline(always)]
    fn load_transposed(self, from: &[u8], stride: usize) -> [Self::Ints; 4] {
        let rows = Strided::<16>::new(from, stride);
        // SAFETY: `self` proves that the CPU has AVX-512.
        unsafe {
            // Register r holds rows r, r + 4, r + 8 and r + 12; a 4 × 4 transpose does the rest.
            let mut v = [_mm512_setzero_si512(); 4];
            for r in 0..4 {
                v[r] = _mm512_castsi128_si512(rows.row(r));
                v[r] = _mm512_inserti32x4::<1>(v[r], rows.row(r + 4));
                v[r] = _mm512_inserti32x4::<2>(v[r], rows.row(r + 8));
                v[r] = _mm512_inserti32x4::<3>(v[r], rows.row(r + 12));
            }
            let low = [_mm512_unpacklo_epi32(v[0], v[1]), _mm512_unpacklo_epi32(v[2], v[3])];
            let high = [_mm512_unpackhi_epi32(v[0], v[1]), _mm512_unpackhi_epi32(v[2], v[3])];
            [
                [_mm512_unpacklo_epi64(low[0], low[1])],
                [_mm512_unpackhi_epi64(low[0], low[1])],
                [_mm512_unpacklo_epi64(high[0], high[1])],
                [_mm512_unpackhi_epi64(high[0], high[1])],
            ]
        }
    }

    #[inline(always)]
    fn pin(self, [a]: Self::Ints) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has AVX-512.
        [unsafe { pin(a) }]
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
#[target_feature(enable = "avx512f")]
fn pin(mut a: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {} */", inout(zmm_reg) a, options(nomem, nostack, preserves_flags)) };
    a
}

/// One masked shuffle. Given the intrinsic, the compiler makes three instructions of it.
#[inline]
#[target_feature(enable = "avx512f,avx512bw")]
fn high_bytes(even: __m512i, mut odd: __m512i) -> __m512i {
    let next_byte: __m512i = must_cast([[1u8, 0, 3, 0, 5, 0, 7, 0, 9, 0, 11, 0, 13, 0, 15, 0]; 4]);
    // SAFETY: the target features guarantee the instruction, which touches only registers.
    unsafe {
        asm!(
            "vpshufb {odd}{{{even_bytes}}}, {even}, {next_byte}",
            odd = inout(zmm_reg) odd,
            even_bytes = in(kreg) 0x5555_5555_5555_5555_u64,
            even = in(zmm_reg) even,
            next_byte = in(zmm_reg) next_byte,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    odd
}
