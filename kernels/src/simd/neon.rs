//! A vector as four 128-bit registers.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::must_cast;

use super::{Bytes, Simd, Strided, enter, per_register};
use crate::{Isa, LANES};

/// NEON, with or without `sdot`, and `smmla`.
#[derive(Clone, Copy)]
pub(crate) struct Neon<const DOTPROD: bool, const I8MM: bool = false>(());

impl<const DOTPROD: bool, const I8MM: bool> Simd for Neon<DOTPROD, I8MM> {
    const ISA: Isa = match (DOTPROD, I8MM) {
        (_, true) => Isa::NeonI8mm,
        (true, _) => Isa::NeonDotprod,
        _ => Isa::Neon,
    };
    const QUADS_AT_ONCE: usize = if DOTPROD { 4 } else { 1 };
    const HAS_SQUARES: bool = I8MM;
    const WIDE: bool = false;
    const HAS_DOT: bool = DOTPROD;

    type Floats = [float32x4_t; 4];
    type Ints = [int32x4_t; 4];

    enter!("neon", if DOTPROD: "dotprod");

    per_register! {
        add(a: Floats, b: Floats) -> Floats = vaddq_f32;
        mul(a: Floats, b: Floats) -> Floats = vmulq_f32;
        fma(a: Floats, b: Floats, c: Floats) -> Floats = |a, b, c| vfmaq_f32(c, a, b);
        to_floats(a: Ints) -> Floats = vcvtq_f32_s32;
        add_i32(a: Ints, b: Ints) -> Ints = vaddq_s32;
        and(a: Ints, b: Ints) -> Ints = vandq_s32;
        or(a: Ints, b: Ints) -> Ints = vorrq_s32;
        xor(a: Ints, b: Ints) -> Ints = veorq_s32;
        mul_i32(a: Ints, b: Ints) -> Ints = vmulq_s32;
        add_i8(a: Ints, b: Ints) -> Ints = |a, b| must_cast(vaddq_s8(must_cast(a), must_cast(b)));
        add_i16(a: Ints, b: Ints) -> Ints = |a, b| must_cast(vaddq_s16(must_cast(a), must_cast(b)));
        mul_i16(a: Ints, b: Ints) -> Ints = |a, b| must_cast(vmulq_s16(must_cast(a), must_cast(b)));
        dot_pairs(codes: Ints, values: Ints) -> Ints = |a, b| must_cast(dot_pairs(must_cast(a), must_cast(b)));
        zip_low(a: Ints, b: Ints) -> Ints = |a, b| must_cast(vzip1q_u8(must_cast(a), must_cast(b)));
        zip_high(a: Ints, b: Ints) -> Ints = |a, b| must_cast(vzip2q_u8(must_cast(a), must_cast(b)));
        high_bytes(even: Ints, odd: Ints) -> Ints = |a, b| must_cast(vtrn2q_u8(must_cast(a), must_cast(b)));
    }

    #[inline(always)]
    fn splat(self, x: f32) -> Self::Floats {
        // SAFETY: `self` proves that the CPU has NEON.
        [unsafe { vdupq_n_f32(x) }; 4]
    }

    #[inline(always)]
    fn sum(self, a: Self::Floats) -> f32 {
        // SAFETY: `self` proves that the CPU has NEON.
        unsafe {
            let four = vaddq_f32(vaddq_f32(a[0], a[2]), vaddq_f32(a[1], a[3]));
            vaddv_f32(vadd_f32(vget_low_f32(four), vget_high_f32(four)))
        }
    }

    #[inline(always)]
    fn load_f16(self, from: &[u8; 2 * LANES]) -> Self::Floats {
        let halves: [uint16x8_t; 2] = must_cast(*from);
        let mut out = self.splat(0.0);
        for i in 0..2 {
            // SAFETY: every 64-bit Arm CPU has these conversions, and they touch only registers.
            unsafe {
                asm!(
                    "fcvtl {low:v}.4s, {halves:v}.4h",
                    "fcvtl2 {high:v}.4s, {halves:v}.8h",
                    low = out(vreg) out[2 * i],
                    high = lateout(vreg) out[2 * i + 1],
                    halves = in(vreg) halves[i],
                    options(pure, nomem, nostack),
                );
            }
        }
        out
    }

    #[inline(always)]
    fn load_bf16(self, from: &[u8; 2 * LANES]) -> Self::Floats {
        let quarters: [uint16x4_t; 4] = must_cast(*from);
        // SAFETY: `self` proves that the CPU has NEON.
        must_cast(quarters.map(|quarter| unsafe { vshll_n_u16::<16>(quarter) }))
    }

    #[inline(always)]
    fn splat_i32(self, x: i32) -> Self::Ints {
        // SAFETY: `self` proves that the CPU has NEON.
        [unsafe { vdupq_n_s32(x) }; 4]
    }

    #[inline(always)]
    fn shr(self, mut a: Self::Ints, bits: u32) -> Self::Ints {
        for register in &mut a {
            // SAFETY: `self` proves that the CPU has NEON.
            *register =
                must_cast(unsafe { vshlq_u32(must_cast(*register), vdupq_n_s32(-(bits as i32))) });
        }
        a
    }

    #[inline(always)]
    fn shl(self, mut a: Self::Ints, bits: u32) -> Self::Ints {
        for register in &mut a {
            // SAFETY: `self` proves that the CPU has NEON.
            *register = unsafe { vshlq_s32(*register, vdupq_n_s32(bits as i32)) };
        }
        a
    }

    #[inline(always)]
    fn shuffle(self, table: &[u8; 16], mut indices: Self::Ints) -> Self::Ints {
        for register in &mut indices {
            // SAFETY: `self` proves that the CPU has NEON.
            *register = must_cast(unsafe { vqtbl1q_u8(must_cast(*table), must_cast(*register)) });
        }
        indices
    }

    #[inline(always)]
    fn low_bytes(self, a: Self::Ints) -> [u8; LANES] {
        let [a, b, c, d]: [uint8x16_t; 4] = must_cast(a);
        // SAFETY: `self` proves that the CPU has NEON.
        must_cast(unsafe { vuzp1q_u8(vuzp1q_u8(a, b), vuzp1q_u8(c, d)) })
    }

    #[inline(always)]
    fn load_halves(self, low: &[u8; 32], high: &[u8; 32]) -> Self::Ints {
        must_cast([*low, *high])
    }

    #[inline(always)]
    fn dot_step(
        self,
        mut partial: Self::Ints,
        codes: Self::Ints,
        values: Self::Ints,
    ) -> Self::Ints {
        for i in 0..4 {
            let (codes, values) = (must_cast(codes[i]), must_cast(values[i]));
            // SAFETY: `self` proves that the CPU has NEON, and dotprod where that is used.
            partial[i] = unsafe {
                if DOTPROD {
                    sdot(partial[i], codes, values)
                } else {
                    must_cast(vaddq_s16(must_cast(partial[i]), dot_pairs(codes, values)))
                }
            };
        }
        partial
    }

    #[inline(always)]
    fn dot_finish(self, mut partial: Self::Ints) -> Self::Ints {
        if !DOTPROD {
            for register in &mut partial {
                // SAFETY: `self` proves that the CPU has NEON.
                *register = unsafe { vpaddlq_s16(must_cast(*register)) };
            }
        }
        partial
    }

    #[inline(always)]
    fn dot_signed(self, sums: Self::Ints, codes: Self::Ints, values: Self::Ints) -> Self::Ints {
        if DOTPROD {
            return self.dot_step(sums, codes, values);
        }
        // One step is at most 2 × 128 × 127 in each 16-bit sum, which fits.
        self.add_i32(sums, self.dot_finish(self.dot_step(self.splat_i32(0), codes, values)))
    }

    /// `sdot` picks the quad itself, which saves repeating it on a vector pipe.
    #[inline(always)]
    fn dot_quad<const I: usize>(
        self,
        mut partial: Self::Ints,
        codes: Self::Ints,
        quads: &[[u8; 4]],
    ) -> Self::Ints {
        if !DOTPROD {
            return self.dot_step(partial, codes, self.splat_quad(quads[I]));
        }
        let quads: int32x4_t = must_cast(quads.as_chunks::<4>().0[0]);
        for (sums, codes) in partial.iter_mut().zip(codes) {
            // SAFETY: `self` proves that the CPU has dotprod.
            *sums = unsafe { sdot_by_quad::<I>(*sums, codes, quads) };
        }
        partial
    }

    /// A register gets eight codes of one row, then eight of the next.
    #[inline(always)]
    fn pair_rows(self, [mut low, mut high]: [Self::Ints; 2]) -> [Self::Ints; 2] {
        for i in 0..4 {
            // SAFETY: `self` proves that the CPU has NEON.
            (low[i], high[i]) =
                unsafe { (vzip1q_s32(low[i], high[i]), vzip2q_s32(low[i], high[i])) };
        }
        [low, high]
    }

    /// A register's sums are those of its first row with both tokens, then of its second.
    #[inline(always)]
    fn square_step(
        self,
        mut sums: [Self::Ints; 2],
        rows: [Self::Ints; 2],
        tokens: [[u8; 8]; 2],
    ) -> [Self::Ints; 2] {
        assert!(I8MM);
        let tokens: int8x16_t = must_cast(tokens);
        for (sums, &rows) in sums.as_flattened_mut().iter_mut().zip(rows.as_flattened()) {
            // SAFETY: `self` proves that the CPU has the instruction, which touches only registers.
            unsafe {
                asm!(
                    ".arch_extension i8mm",
                    "smmla {:v}.4s, {:v}.16b, {:v}.16b",
                    inout(vreg) *sums,
                    in(vreg) rows,
                    in(vreg) tokens,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
        }
        sums
    }

    #[inline(always)]
    fn square_finish(self, [mut low, mut high]: [Self::Ints; 2]) -> [Self::Ints; 2] {
        for i in 0..4 {
            // SAFETY: `self` proves that the CPU has NEON.
            (low[i], high[i]) =
                unsafe { (vuzp1q_s32(low[i], high[i]), vuzp2q_s32(low[i], high[i])) };
        }
        [low, high]
    }

    #[inline(always)]
    fn sar(self, mut a: Self::Ints, bits: u32) -> Self::Ints {
        for register in &mut a {
            // SAFETY: `self` proves that the CPU has NEON.
            *register = unsafe { vshlq_s32(*register, vdupq_n_s32(-(bits as i32))) };
        }
        a
    }

    #[inline(always)]
    fn mul_low_bytes(self, a: Self::Ints, factor: u8) -> Self::Ints {
        let low_bytes = self.and(a, self.splat_quad([0xff, 0, 0xff, 0]));
        self.mul_i16(low_bytes, self.splat_quad([factor, 0, factor, 0]))
    }

    #[inline(always)]
    fn negate_where(self, a: Self::Ints, mut flags: Self::Ints, bit: u32) -> Self::Ints {
        for register in &mut flags {
            // SAFETY: `self` proves that the CPU has NEON.
            *register = must_cast(unsafe {
                vorrq_u16(vtstq_u16(must_cast(*register), vdupq_n_u16(1 << bit)), vdupq_n_u16(1))
            });
        }
        // Multiplying by ±1 fuses with the addition that follows.
        self.mul_i16(a, flags)
    }

    /// `tbl` picks bytes, so each table becomes its low bytes and then its high bytes.
    #[inline(always)]
    fn arrange_tables(self, tables: Self::Ints) -> Bytes {
        let [a, b, c, d]: [uint8x16_t; 4] = must_cast(tables);
        // SAFETY: `self` proves that the CPU has NEON.
        must_cast(unsafe { [vuzp1q_u8(a, b), vuzp2q_u8(a, b), vuzp1q_u8(c, d), vuzp2q_u8(c, d)] })
    }

    #[inline(always)]
    fn look_up(self, tables: &Bytes, indices: &[u8; 32]) -> [Self::Ints; 2] {
        let planes: [uint8x16_t; 4] = must_cast(*tables);
        let bytes: [uint8x16_t; 2] = must_cast(*indices);
        let mut out = [self.splat_i32(0); 2];
        for half in 0..2 {
            // SAFETY: `self` proves that the CPU has NEON.
            unsafe {
                let nibbles = [vshrq_n_u8::<4>(bytes[half]), vandq_u8(bytes[half], vdupq_n_u8(15))];
                for i in 0..2 {
                    let low = vqtbl1q_u8(planes[2 * i], nibbles[i]);
                    let high = vqtbl1q_u8(planes[2 * i + 1], nibbles[i]);
                    out[i][2 * half] = must_cast(vzip1q_u8(low, high));
                    out[i][2 * half + 1] = must_cast(vzip2q_u8(low, high));
                }
            }
        }
        out
    }

    #[inline(always)]
    fn load_transposed(self, from: &[u8], stride: usize) -> [Self::Ints; 4] {
        let rows = Strided::<16>::new(from, stride);
        let mut out = [self.splat_i32(0); 4];
        for quarter in 0..4 {
            let [a, b, c, d]: [int32x4_t; 4] = std::array::from_fn(|r| rows.row(4 * quarter + r));
            // SAFETY: `self` proves that the CPU has NEON.
            unsafe {
                let low = [vzip1q_s32(a, c), vzip1q_s32(b, d)];
                let high = [vzip2q_s32(a, c), vzip2q_s32(b, d)];
                out[0][quarter] = vzip1q_s32(low[0], low[1]);
                out[1][quarter] = vzip2q_s32(low[0], low[1]);
                out[2][quarter] = vzip1q_s32(high[0], high[1]);
                out[3][quarter] = vzip2q_s32(high[0], high[1]);
            }
        }
        out
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: every 64-bit Arm CPU has the instruction, and it never faults.
        unsafe {
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
    }

    #[inline(always)]
    fn prefetch_far(self, address: *const u8) {
        // SAFETY: every 64-bit Arm CPU has the instruction, and it never faults.
        unsafe {
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
    }
}

#[inline]
#[target_feature(enable = "neon")]
fn dot_pairs(a: int8x16_t, b: int8x16_t) -> int16x8_t {
    vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b))
}

/// The intrinsic for this instruction is not stable yet.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the target feature guarantees the instruction, which touches only registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sums,
            in(vreg) a,
            in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline]
#[target_feature(enable = "neon,dotprod")]
fn sdot_by_quad<const INDEX: usize>(
    mut sums: int32x4_t,
    a: int32x4_t,
    quads: int32x4_t,
) -> int32x4_t {
    // SAFETY: the target feature guarantees the instruction, which touches only registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]",
            inout(vreg) sums,
            in(vreg) a,
            in(vreg) quads,
            const INDEX,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
