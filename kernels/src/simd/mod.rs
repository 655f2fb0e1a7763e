//! Vectors of 16 lanes: one AVX-512 register, two AVX2, four NEON, or an array.
//!
//! Every operation gives the same bits on every instruction set, so every algorithm written over
//! [`Simd`] does too.
//!
//! Code that uses a vector must be inlined into [`Simd::enter`], which is what enables the
//! instructions. Hence `#[inline(always)]` and plain loops throughout this crate.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;
mod strided;

use bytemuck::{Pod, must_cast};
pub use isa::{Isa, UnknownIsa};
pub(crate) use isa::{has_spare_pipes, prefers_several_streams};
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
pub(crate) use scalar::Scalar;
pub(crate) use strided::Strided;
#[cfg(target_arch = "x86_64")]
pub(crate) use {avx2::Avx2, avx512::Avx512};

use crate::LANES;

/// The bytes of one vector.
pub(crate) type Bytes = [u8; 4 * LANES];

/// An instruction set. A value exists only on a CPU that has it, which makes its methods safe.
pub(crate) trait Simd: Copy + 'static {
    /// The instruction set.
    const ISA: Isa;
    /// Whether 32 vectors fit in registers, rather than 8.
    const WIDE: bool;
    /// Whether [`Simd::dot_step`] is one instruction that sums into 32 bits.
    const HAS_DOT: bool;
    /// Whether [`Simd::dot_step`] also takes codes from 128 to 255.
    const DOT_TAKES_ANY_BYTE: bool = false;
    /// How many quads [`Simd::dot_quad`] picks from: one or four.
    const QUADS_AT_ONCE: usize = 1;
    /// Whether [`Simd::square_step`] is faster than its four dot products.
    const HAS_SQUARES: bool = false;
    /// What [`Simd::dot_signed`] adds to each code, where the instruction wants them unsigned.
    const SIGNED_BIAS: i32 = 0;

    /// 16 × f32.
    type Floats: Pod;
    /// 16 × i32, 32 × i16 or 64 bytes, as each operation sees it.
    type Ints: Pod;

    /// Runs `body` with the instructions enabled. Panics if the CPU lacks them.
    fn enter<R>(body: impl FnOnce(Self) -> R) -> R;

    fn splat(self, x: f32) -> Self::Floats;
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a × b + c`, rounded once.
    fn fma(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// Sums the lanes by folding the upper half onto the lower, four times.
    fn sum(self, a: Self::Floats) -> f32;
    fn load_f16(self, from: &[u8; 2 * LANES]) -> Self::Floats;
    fn load_bf16(self, from: &[u8; 2 * LANES]) -> Self::Floats;
    fn to_floats(self, a: Self::Ints) -> Self::Floats;

    fn splat_i32(self, x: i32) -> Self::Ints;
    fn add_i32(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn add_i16(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn add_i8(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn mul_i32(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn mul_i16(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn xor(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Shifts each 32-bit lane left.
    fn shl(self, a: Self::Ints, bits: u32) -> Self::Ints;
    /// Shifts each 32-bit lane right, filling with zeros.
    fn shr(self, a: Self::Ints, bits: u32) -> Self::Ints;
    /// Shifts each 32-bit lane right, keeping its sign.
    fn sar(self, a: Self::Ints, bits: u32) -> Self::Ints;

    /// Replaces each byte of `indices`, which must be under 16, with that entry of `table`.
    fn shuffle(self, table: &[u8; 16], indices: Self::Ints) -> Self::Ints;
    /// The lowest byte of each lane.
    fn low_bytes(self, a: Self::Ints) -> [u8; LANES];
    /// The high bytes of the 16-bit lanes of `even` and of `odd`, in turn.
    fn high_bytes(self, even: Self::Ints, odd: Self::Ints) -> Self::Ints;
    /// Of each 16 bytes, the first eight of `a` and of `b`, in turn.
    fn zip_low(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// The same with the last eight.
    fn zip_high(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;

    /// Adds to each lane of `partial` the dot product of its four `codes`, each at most 127, with
    /// its four signed `values`.
    ///
    /// Only [`Simd::dot_finish`] can read a partial sum: without [`Simd::HAS_DOT`] a lane is two
    /// 16-bit sums, so it takes at most [`dot_steps`] steps.
    fn dot_step(self, partial: Self::Ints, codes: Self::Ints, values: Self::Ints) -> Self::Ints;
    fn dot_finish(self, partial: Self::Ints) -> Self::Ints;
    /// Adds to each 32-bit lane of `sums` the dot product of its four `values`, within ±127, with
    /// its four `codes`, which are any signed bytes, each plus [`Simd::SIGNED_BIAS`].
    fn dot_signed(self, sums: Self::Ints, codes: Self::Ints, values: Self::Ints) -> Self::Ints;

    /// Each 16-bit lane is the dot product of its two `codes`, each at most 127, with its two
    /// signed `values`.
    fn dot_pairs(self, codes: Self::Ints, values: Self::Ints) -> Self::Ints;

    /// Replaces each 16-bit lane with its low byte, unsigned, times `factor`, which is at most 127.
    fn mul_low_bytes(self, a: Self::Ints, factor: u8) -> Self::Ints;
    /// Negates each 16-bit lane of `a` whose lane of `flags` has `bit`, from 1 to 15, set.
    fn negate_where(self, a: Self::Ints, flags: Self::Ints, bit: u32) -> Self::Ints;
    /// Stores two tables of 16 × i16 in the order that suits [`Simd::look_up`].
    fn arrange_tables(self, tables: Self::Ints) -> Bytes;
    /// For each byte of `indices`, the first table's entry at its high nibble, and the second's
    /// at its low nibble.
    fn look_up(self, tables: &Bytes, indices: &[u8; 32]) -> [Self::Ints; 2];

    fn load_halves(self, low: &[u8; 32], high: &[u8; 32]) -> Self::Ints;
    /// Reads 16 bytes from each of 16 rows that start `stride` bytes apart.
    /// Lane r of vector j gets bytes 4j to 4j + 3 of row r.
    fn load_transposed(self, from: &[u8], stride: usize) -> [Self::Ints; 4];

    /// Asks for the cache line at `address`, which need not be valid.
    fn prefetch(self, address: *const u8);
    /// The same, but only as far as the second-level cache: for lines that would not last in the first.
    fn prefetch_far(self, address: *const u8);

    #[inline(always)]
    fn load(self, from: &[f32; LANES]) -> Self::Floats {
        must_cast(*from)
    }

    #[inline(always)]
    fn to_array(self, a: Self::Floats) -> [f32; LANES] {
        must_cast(a)
    }

    #[inline(always)]
    fn load_bytes(self, from: &Bytes) -> Self::Ints {
        must_cast(*from)
    }

    #[inline(always)]
    fn to_bytes(self, a: Self::Ints) -> Bytes {
        must_cast(a)
    }

    /// Returns `a`, but makes the compiler compute it here, as written. Left alone on x86, it puts
    /// off the additions of a long sum until their terms spill, and multiplies bytes the slow way.
    #[inline(always)]
    fn pin(self, a: Self::Ints) -> Self::Ints {
        a
    }

    /// [`Simd::dot_step`] with the same quad in every lane: quad `I` of [`Simd::QUADS_AT_ONCE`].
    #[inline(always)]
    fn dot_quad<const I: usize>(
        self,
        partial: Self::Ints,
        codes: Self::Ints,
        quads: &[[u8; 4]],
    ) -> Self::Ints {
        self.dot_step(partial, codes, self.splat_quad(quads[I]))
    }

    /// Arranges two quads of 16 rows for [`Simd::square_step`].
    #[inline(always)]
    fn pair_rows(self, quads: [Self::Ints; 2]) -> [Self::Ints; 2] {
        quads
    }

    /// Adds the products of those rows with eight values of each of two tokens. Only
    /// [`Simd::square_finish`] can read the sums.
    #[inline(always)]
    fn square_step(
        self,
        mut sums: [Self::Ints; 2],
        rows: [Self::Ints; 2],
        tokens: [[u8; 8]; 2],
    ) -> [Self::Ints; 2] {
        for (sum, values) in sums.iter_mut().zip(&tokens) {
            for (codes, &quad) in rows.into_iter().zip(values.as_chunks().0) {
                let products = self.dot_step(self.splat_i32(0), codes, self.splat_quad(quad));
                *sum = self.add_i32(*sum, self.dot_finish(products));
            }
        }
        sums
    }

    /// Each token's sums, with a row in each lane.
    #[inline(always)]
    fn square_finish(self, sums: [Self::Ints; 2]) -> [Self::Ints; 2] {
        sums
    }

    /// Replaces each 16 bits by the entry that they index. The length of `table` is a power of two,
    /// and at least 64.
    #[inline(always)]
    fn look_up_all(self, table: &[u16], vectors: &mut [Self::Ints]) {
        look_up_one_by_one(table, bytemuck::cast_slice_mut(vectors));
    }

    /// Repeats four bytes in every lane.
    #[inline(always)]
    fn splat_quad(self, quad: [u8; 4]) -> Self::Ints {
        self.splat_i32(i32::from_le_bytes(quad))
    }

    /// The `bits` bits from `first` up of every byte, moved to its low end.
    #[inline(always)]
    fn byte_field(self, a: Self::Ints, first: u32, bits: u32) -> Self::Ints {
        self.and(self.shr(a, first), self.splat_quad([(1 << bits) - 1; 4]))
    }

    /// The signed 16 bits in each lane's low half, and those in its high half, as 32 bits.
    #[inline(always)]
    fn widen(self, a: Self::Ints) -> [Self::Ints; 2] {
        [self.sar(self.shl(a, 16), 16), self.sar(a, 16)]
    }

    #[inline(always)]
    fn sum_i32(self, a: Self::Ints) -> i32 {
        let mut sum = 0i32;
        for lane in must_cast::<_, [i32; LANES]>(a) {
            sum = sum.wrapping_add(lane);
        }
        sum
    }

    #[inline(always)]
    fn is_zero(self, a: Self::Ints) -> bool {
        let mut bits = 0;
        for lane in must_cast::<_, [i32; LANES]>(a) {
            bits |= lane;
        }
        bits == 0
    }

    /// The f16 in the high half of each lane.
    #[inline(always)]
    fn high_f16(self, a: Self::Ints) -> Self::Floats {
        let lanes: [u32; LANES] = must_cast(a);
        let mut halves = [0; LANES];
        for lane in 0..LANES {
            halves[lane] = (lanes[lane] >> 16) as u16;
        }
        self.load_f16(&must_cast(halves))
    }

    /// Stores the first `to.len()` lanes.
    #[inline(always)]
    fn store_front(self, a: Self::Floats, to: &mut [f32]) {
        match to.first_chunk_mut() {
            Some(whole) => *whole = self.to_array(a),
            None => to.copy_from_slice(&self.to_array(a)[..to.len()]),
        }
    }
}

/// Inlined, this would become gather instructions, which are slower than plain loads.
#[inline(never)]
fn look_up_one_by_one(table: &[u16], vectors: &mut [[u32; LANES]]) {
    let last = table.len().checked_sub(1).expect("a table has entries");
    let entry = |index: u32| u32::from(table[index as usize & last]);
    for vector in vectors {
        vector.iter_mut().for_each(|pair| *pair = entry(*pair) | entry(*pair >> 16) << 16);
    }
}

/// How many [`Simd::dot_step`]s a partial sum can take, for values within ±127.
pub(crate) const fn dot_steps<S: Simd>(max_code: usize) -> usize {
    let limit = if S::HAS_DOT { i32::MAX as usize / 2 } else { i16::MAX as usize };
    limit / (2 * 127 * max_code)
}

/// Implements [`Simd::enter`] with these target features, and with a dot-product extension too if
/// the flag is set. They must be those that [`Isa::is_supported`] looks for.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! enter {
    ($features:literal, if $flag:ident: $extension:literal) => {
        #[inline(always)]
        fn enter<R>(body: impl FnOnce(Self) -> R) -> R {
            #[inline(never)]
            #[target_feature(enable = $features)]
            fn plain<S, R>(simd: S, body: impl FnOnce(S) -> R) -> R {
                body(simd)
            }
            #[inline(never)]
            #[target_feature(enable = $features, enable = $extension)]
            fn extended<S, R>(simd: S, body: impl FnOnce(S) -> R) -> R {
                body(simd)
            }
            assert!(Self::ISA.is_supported());
            // SAFETY: the CPU has the features, as just checked.
            unsafe { if $flag { extended(Self(()), body) } else { plain(Self(()), body) } }
        }
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use enter;

/// Implements methods that apply one intrinsic to each register of a vector.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! per_register {
    ($($name:ident($($arg:ident: $kind:ident),+) -> $out:ident = $intrinsic:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($arg: Self::$kind),+) -> Self::$out {
            let mut out: Self::$out = bytemuck::Zeroable::zeroed();
            for i in 0..out.len() {
                // SAFETY: `self` proves that the CPU has the instruction.
                out[i] = unsafe { $intrinsic($($arg[i]),+) };
            }
            out
        }
    )+};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use per_register;

/// Splits `0..count` into groups of the listed sizes, largest first, and runs `body` on each with
/// the group's size as a constant. The sizes must end in 1.
macro_rules! in_groups {
    ($count:expr, [$($size:literal),+], |$first:ident, $group:ident| $body:expr) => {{
        let mut $first = 0;
        $(while $count - $first >= $size {
            const $group: usize = $size;
            $body;
            $first += $size;
        })+
    }};
}
pub(crate) use in_groups;

/// Runs `body` with each index below [`Simd::QUADS_AT_ONCE`] as a constant.
macro_rules! each_quad {
    ($simd:ty, |$index:ident| $body:expr) => {
        each_quad!($simd, $index, $body, 0 1 2 3)
    };
    ($simd:ty, $index:ident, $body:expr, $($value:literal)+) => {{
        $(if const { $value < <$simd>::QUADS_AT_ONCE } {
            const $index: usize = $value;
            $body
        })+
    }};
}
pub(crate) use each_quad;
