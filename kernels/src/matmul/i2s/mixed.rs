//! I2_S for many tokens, on CPUs whose shuffle units idle while their multipliers work.
//!
//! Of every 32 weights, 20 go through dot products, as in `gemm.rs`. The other 12 go, three
//! at a time, through `vpermw`: with 32 rows in its lanes, it picks from the 27 sums that a token's
//! three activations can make. Both kinds run at once, which beats the multipliers' own limit.

use std::arch::asm;
use std::hint::black_box;
use std::mem::offset_of;
use std::ops::Range;
use std::ptr;

use super::{RUN, RUN_BYTES, digits, row_bytes};
use crate::matmul::tiles::TallTiles;
use crate::simd::{Avx512, Bytes, Simd};
use crate::{Input, LANES, MatrixView, Scratch};

type S = Avx512<true>;

/// Each tile unpacks its weights anew, which takes about as many tokens to repay as in `gemm.rs`.
pub(crate) const TILES: TallTiles =
    TallTiles { rows: 640, min_rows: 320, min_tokens: 64, max_tokens: 128 };

/// The register tile: 16 sums of 32 bits, and 8 of 16.
const VECTORS: usize = 4;
const ROWS: usize = VECTORS * LANES;
const TOKENS: usize = 4;
/// The runs in a chunk of columns. Their unpacked weights stay in the first-level cache,
/// and their 32 lookups fit in 16 bits.
const RUNS: usize = 2;
/// The steps in a run. A *quad* is four weights for a dot product; a *triple*, three for a lookup.
/// A step takes four bytes from each half of a run. Those of the first half hold four triples in
/// their low bits and a quad in their top bits; those of the second hold four quads.
const STEPS: usize = 4;
const CHUNK: usize = RUNS * STEPS;

/// One step's weights for a panel of rows.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct StepCodes {
    quads: [[Bytes; VECTORS]; 5],
    /// Row r in the low half of lane r, and row r + 16 in its high half.
    triples: [[Bytes; VECTORS / 2]; 4],
}

/// One step's activations for a tile of tokens.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct StepInputs {
    tables: [[Bytes; TOKENS]; 4],
    /// Five are used. The rest keep the next step's tables on cache lines.
    quads: [[[u8; 4]; TOKENS]; 8],
}

type Sums = [[Bytes; VECTORS]; TOKENS];

pub(crate) fn product(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
) {
    let stride = row_bytes(matrix.cols);
    let tiles = inputs.len().div_ceil(TOKENS);
    let mut buffers = scratch.buffers();
    let activations = buffers.take::<[StepInputs; CHUNK]>(tiles);
    let weights = buffers.take::<[StepCodes; STEPS]>(RUNS);
    let sums = buffers.take::<Sums>(rows.len().div_ceil(ROWS) * tiles);
    bytemuck::fill_zeroes(sums);
    for first_run in (0..stride / RUN_BYTES).step_by(RUNS) {
        let weights = &mut weights[..RUNS.min(stride / RUN_BYTES - first_run)];
        for (tile, activations) in activations.iter_mut().enumerate() {
            tabulate(&inputs[tile * TOKENS..], first_run, activations);
        }
        for (first_row, sums) in rows.clone().step_by(ROWS).zip(sums.chunks_exact_mut(tiles)) {
            let packed = &matrix.data[first_row * stride + first_run * RUN_BYTES..];
            if first_row + ROWS <= matrix.rows {
                unpack(packed, stride, weights);
            } else {
                let mut padded = [[0; RUNS * RUN_BYTES]; ROWS];
                for (padded, row) in
                    padded.iter_mut().zip(packed.chunks(stride)).take(matrix.rows - first_row)
                {
                    let len = weights.len() * RUN_BYTES;
                    padded[..len].copy_from_slice(&row[..len]);
                }
                unpack(padded.as_flattened(), RUNS * RUN_BYTES, weights);
            }
            let next_panel = packed.as_ptr().wrapping_add(ROWS * stride);
            multiply(weights.as_flattened(), activations, sums, next_panel, stride);
        }
    }
    S::enter(
        #[inline(always)]
        |s| {
            for (token, (input, out)) in
                inputs.iter().zip(out.chunks_exact_mut(rows.len())).enumerate()
            {
                let offset = s.splat_i32(-input.int8.sum);
                let scale = s.splat(matrix.scale * input.int8.scale);
                for (out, sums) in out.chunks_mut(ROWS).zip(sums.chunks_exact(tiles)) {
                    for (out, sums) in
                        out.chunks_mut(LANES).zip(&sums[token / TOKENS][token % TOKENS])
                    {
                        s.store_front(
                            s.mul(s.to_floats(s.add_i32(s.load_bytes(sums), offset)), scale),
                            out,
                        );
                    }
                }
            }
        },
    );
}

/// Copies a chunk of the first tile's activations, and builds their tables.
fn tabulate(inputs: &[Input], first_run: usize, out: &mut [StepInputs; CHUNK]) {
    /// Moves byte i to the top of lane i.
    const SPREAD: Bytes = {
        let mut indices = [0; _];
        let mut lane = 0;
        while lane < LANES {
            indices[4 * lane + 3] = lane as u8;
            lane += 1;
        }
        indices
    };
    /// For each weight of a triple, its code in each entry.
    const CODES: [Bytes; 3] = {
        let mut codes = [[0; _]; 3];
        let mut entry = 0;
        while entry < 27 {
            codes[0][2 * entry as usize] = entry / 9;
            codes[1][2 * entry as usize] = entry / 3 % 3;
            codes[2][2 * entry as usize] = entry % 3;
            entry += 1;
        }
        codes
    };
    S::enter(
        #[inline(always)]
        move |s| {
            for (t, input) in inputs.iter().enumerate().take(TOKENS) {
                if let Some(later) = inputs.get(t + 2 * TOKENS) {
                    let lines = later.int8.values[first_run * RUN..].chunks(size_of::<Bytes>());
                    lines
                        .take(RUNS * RUN / size_of::<Bytes>())
                        .for_each(|line| s.prefetch(line.as_ptr()));
                }
                let runs = &input.int8.values.as_chunks::<RUN>().0[first_run..];
                for (out, values) in out.as_chunks_mut::<STEPS>().0.iter_mut().zip(runs) {
                    // With a value in both 16-bit halves of a lane, a 32-bit load broadcasts it.
                    // `black_box` keeps these in memory, so that it is a load.
                    let mut doubled = [[0; LANES]; 3];
                    for trit in 0..3 {
                        let bytes =
                            s.shuffle(&values.as_chunks().0[2 * (trit + 1)], s.load_bytes(&SPREAD));
                        let high = s.shl(s.sar(bytes, 24), 16);
                        doubled[trit] = bytemuck::must_cast(s.or(high, s.shr(high, 16)));
                    }
                    let doubled = black_box(&doubled);
                    let quads = values.as_chunks::<4>().0;
                    for (step, out) in out.iter_mut().enumerate() {
                        out.quads[4][t] = quads[step];
                        for i in 0..4 {
                            out.quads[i][t] = quads[8 * i + 4 + step];
                            let mut sums = s.splat_i32(0);
                            for trit in 0..3 {
                                let value = s.splat_i32(doubled[trit][4 * step + i]);
                                sums =
                                    s.add_i16(sums, s.mul_i16(value, s.load_bytes(&CODES[trit])));
                            }
                            out.tables[i][t] = s.to_bytes(sums);
                            // The same table of the next tile, which is about to be written.
                            s.prefetch(
                                out.tables[i][t]
                                    .as_ptr()
                                    .wrapping_add(CHUNK * size_of::<StepInputs>()),
                            );
                        }
                    }
                }
            }
        },
    );
}

fn unpack(packed: &[u8], stride: usize, out: &mut [[StepCodes; STEPS]]) {
    S::enter(
        #[inline(always)]
        move |s| {
            for (run, out) in out.iter_mut().enumerate() {
                for pair in 0..VECTORS / 2 {
                    let mut indices = [[s.splat_i32(0); 2]; STEPS];
                    for half in 0..2 {
                        let v = 2 * pair + half;
                        let packed = &packed[v * LANES * stride + run * RUN_BYTES..];
                        let first = s.load_transposed(packed, stride);
                        let second = s.load_transposed(&packed[16..], stride);
                        for step in 0..STEPS {
                            for quarter in 0..4 {
                                out[step].quads[quarter][v] = s.to_bytes(s.byte_field(
                                    second[step],
                                    6 - 2 * quarter as u32,
                                    2,
                                ));
                            }
                            out[step].quads[4][v] = s.to_bytes(s.byte_field(first[step], 6, 2));
                            let high =
                                s.shuffle(&const { digits(9) }, s.byte_field(first[step], 4, 2));
                            indices[step][half] = s.add_i16(
                                high,
                                s.shuffle(&const { digits(1) }, s.byte_field(first[step], 0, 4)),
                            );
                        }
                    }
                    for step in 0..STEPS {
                        let [low, high] = indices[step];
                        for byte in 0..4 {
                            let low = s.shr(low, 8 * byte as u32);
                            let high = s.shr(high, 8 * byte as u32);
                            out[step].triples[byte][pair] =
                                s.to_bytes(s.or(s.and(low, s.splat_i32(0xff)), s.shl(high, 16)));
                        }
                    }
                }
            }
        },
    );
}

/// Adds a panel's products with every tile of tokens to their sums, and meanwhile prefetches the
/// next panel's rows.
fn multiply(
    weights: &[StepCodes],
    activations: &[[StepInputs; CHUNK]],
    sums: &mut [Sums],
    next_panel: *const u8,
    stride: usize,
) {
    S::enter(
        #[inline(always)]
        move |s| {
            for (tile, (activations, sums)) in activations.iter().zip(sums).enumerate() {
                for row in (2 * tile..ROWS).take(2) {
                    s.prefetch_far(next_panel.wrapping_add(row * stride));
                    s.prefetch_far(next_panel.wrapping_add(row * stride + RUNS * RUN_BYTES - 1));
                }
                // SAFETY: `s` proves that the CPU has AVX-512 VNNI.
                unsafe { multiply_tile(weights, activations, sums) };
            }
        },
    );
}

/// Runs `$each` for each token, with its number, its four wide sums and its two narrow ones.
macro_rules! for_tokens {
    ($each:ident) => {
        concat!($each!(0, 0 1 2 3, 16 17), $each!(1, 4 5 6 7, 18 19), $each!(2, 8 9 10 11, 20 21), $each!(3, 12 13 14 15, 22 23))
    };
}

/// Joins instructions, each given as the pieces of its text.
macro_rules! lines {
    ($($($piece:literal)+;)+) => { concat!($($($piece,)+ "\n",)+) };
}

/// The register tile. It needs all 32 registers, and a compiler that reorders it spills some and
/// loses all that was gained, so it is written out.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
fn multiply_tile(weights: &[StepCodes], activations: &[StepInputs; CHUNK], sums: &mut Sums) {
    macro_rules! load_sums {
        ($t:literal, $($wide:literal)+, $($narrow:literal)+) => {
            lines!(
                $("vmovdqu32 zmm" $wide ", [rdi + 64*" $wide "]";)+
                $("vpxord xmm" $narrow ", xmm" $narrow ", xmm" $narrow;)+
            )
        };
    }
    macro_rules! dots {
        ($t:literal, $a:literal $b:literal $c:literal $d:literal, $($narrow:literal)+) => {
            lines!(
                "vpbroadcastd zmm30, dword ptr [rdx + {values} + 16*\\i + 4*" $t "]";
                "vpdpbusd zmm" $a ", zmm24, zmm30";
                "vpdpbusd zmm" $b ", zmm25, zmm30";
                "vpdpbusd zmm" $c ", zmm26, zmm30";
                "vpdpbusd zmm" $d ", zmm27, zmm30";
            )
        };
    }
    macro_rules! lookups {
        ($t:literal, $($wide:literal)+, $first:literal $second:literal) => {
            lines!(
                "vmovdqu32 zmm31, [rdx + 256*\\i + 64*" $t "]";
                "vpermw zmm30, zmm28, zmm31";
                "vpermw zmm31, zmm29, zmm31";
                "vpaddw zmm" $first ", zmm" $first ", zmm30";
                "vpaddw zmm" $second ", zmm" $second ", zmm31";
            )
        };
    }
    // Adds the narrow sums' low halves, then their high halves, to the wide ones.
    macro_rules! store_sums {
        ($t:literal, $a:literal $b:literal $c:literal $d:literal, $first:literal $second:literal) => {
            lines!(
                "vpdpwssd zmm" $a ", zmm" $first ", zmm30";
                "vpdpwssd zmm" $b ", zmm" $first ", zmm31";
                "vpdpwssd zmm" $c ", zmm" $second ", zmm30";
                "vpdpwssd zmm" $d ", zmm" $second ", zmm31";
                "vmovdqu32 [rdi + 64*" $a "], zmm" $a;
                "vmovdqu32 [rdi + 64*" $b "], zmm" $b;
                "vmovdqu32 [rdi + 64*" $c "], zmm" $c;
                "vmovdqu32 [rdi + 64*" $d "], zmm" $d;
            )
        };
    }

    assert!((1..=CHUNK).contains(&weights.len()));
    // SAFETY: each round reads one `StepCodes` and one `StepInputs`, of which both slices have
    // enough. Only `sums` is written, and `clobber_abi` covers every register that changes.
    unsafe {
        asm!(
            for_tokens!(load_sums),
            "2:",
            // The next tile's sums, a share in each round.
            "prefetcht0 [r8]",
            "prefetcht0 [r8 + 64]",
            ".irp i, 0, 1, 4, 2, 3",
            "vmovdqu32 zmm24, [rsi + 256*\\i]",
            "vmovdqu32 zmm25, [rsi + 256*\\i + 64]",
            "vmovdqu32 zmm26, [rsi + 256*\\i + 128]",
            "vmovdqu32 zmm27, [rsi + 256*\\i + 192]",
            for_tokens!(dots),
            ".if \\i < 4",
            "vmovdqu32 zmm28, [rsi + {triples} + 128*\\i]",
            "vmovdqu32 zmm29, [rsi + {triples} + 128*\\i + 64]",
            for_tokens!(lookups),
            ".endif",
            ".endr",
            "add r8, 128",
            "add rsi, {weights}",
            "add rdx, {activations}",
            "dec rcx",
            "jnz 2b",
            // The 16-bit pairs (1, 0) and (0, 1), with which `store_sums` picks a half.
            "inc ecx",
            "vpbroadcastd zmm30, ecx",
            "vpslld zmm31, zmm30, 16",
            for_tokens!(store_sums),
            values = const offset_of!(StepInputs, quads),
            triples = const offset_of!(StepCodes, triples),
            weights = const size_of::<StepCodes>(),
            activations = const size_of::<StepInputs>(),
            in("rdi") ptr::from_mut(sums),
            in("r8") ptr::from_mut(sums).wrapping_add(1),
            in("rsi") weights.as_ptr(),
            in("rdx") activations.as_ptr(),
            in("rcx") weights.len(),
            clobber_abi("sysv64"),
            options(nostack),
        );
    }
}
