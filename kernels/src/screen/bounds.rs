//! Upper bounds on logits, from the 4-bit rows.

use bytemuck::must_cast;

use super::build::{CENTRE, STEP};
use super::rotation::Rotation;
use crate::matmul::tiles::{TileShape, small_tiles};
use crate::simd::{Bytes, Simd, dot_steps, in_groups};
use crate::{Column, Input, LANES};

/// How many standard deviations of rounding error a bound allows for.
pub const DEVIATIONS: f32 = 7.0;

/// How far ahead of its reads each stream of panels prefetches, in bytes.
const PREFETCH: usize = 1024;

/// A rotated input, ready to be screened.
#[derive(Clone, Default)]
pub struct Probe {
    /// The rotated vector, prepared as [`crate::InputFormat::Int8`].
    pub input: Input,
    /// The rotated vector's Euclidean length.
    pub length: f32,
    /// What centring took from every logit: the mean row times the input.
    pub offset: f32,
}

/// The tiles in which `threads` threads should screen `rows` rows. They hold whole panels.
pub fn tiles(probes: usize, rows: usize, threads: usize) -> TileShape {
    small_tiles(probes, rows, threads)
}

/// Writes, for each probe in turn, an upper bound on the logit of every row in `panels`.
pub(crate) fn bounds<S: Simd>(
    rotation: &Rotation,
    panels: &[Bytes],
    probes: &[Probe],
    out: &mut [Column],
) {
    let len = rotation.panel_len();
    let count = panels.len() / rotation.panel_len();
    if S::WIDE {
        in_groups!(probes.len(), [4, 3, 2, 1], |first, T| sweep::<S, 4, T>(
            panels,
            len,
            &probes[first..],
            &mut out[first * count..]
        ));
    } else if probes.len() == 1 {
        sweep::<S, 4, 1>(panels, len, probes, out);
    } else {
        in_groups!(probes.len(), [4, 2, 1], |first, T| sweep::<S, 1, T>(
            panels,
            len,
            &probes[first..],
            &mut out[first * count..]
        ));
    }
}

/// Screens with the first `T` probes, reading `R` distant panels at a time.
fn sweep<S: Simd, const R: usize, const T: usize>(
    panels: &[Bytes],
    panel_len: usize,
    probes: &[Probe],
    out: &mut [Column],
) {
    let count = panels.len() / panel_len;
    let vectors = panel_len - 2;
    let x: [&[[[u8; 4]; 2]]; T] =
        std::array::from_fn(|t| &bytemuck::cast_slice(&probes[t].input.int8.values)[..vectors]);
    let stream_len = count.div_ceil(R);
    S::enter(
        #[inline(always)]
        |s| {
            for step in 0..stream_len {
                let picked: [usize; R] =
                    std::array::from_fn(|r| (step + r * stream_len).min(count - 1));
                let mut streams: [&[Bytes]; R] = [&[]; R];
                for r in 0..R {
                    streams[r] = &panels[picked[r] * panel_len..][..panel_len];
                }
                let dots = dot_products(s, &streams, &x, vectors);
                for t in 0..T {
                    for r in 0..R {
                        out[t * count + picked[r]] =
                            bound(s, dots[t][r], &streams[r][vectors..], &probes[t], 8 * vectors);
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn dot_products<S: Simd, const R: usize, const T: usize>(
    s: S,
    streams: &[&[Bytes]; R],
    x: &[&[[[u8; 4]; 2]]; T],
    vectors: usize,
) -> [[S::Ints; R]; T] {
    let mut dots = [[s.splat_i32(0); R]; T];
    let span = dot_steps::<S>(15) / 2;
    for start in (0..vectors).step_by(span) {
        let mut partial = [[s.splat_i32(0); R]; T];
        for i in start..vectors.min(start + span) {
            for r in 0..R {
                s.prefetch(streams[r][i].as_ptr().wrapping_add(PREFETCH));
                let packed = s.load_bytes(&streams[r][i]);
                for nibble in 0..2 {
                    let codes = s.byte_field(packed, 4 * nibble as u32, 4);
                    for t in 0..T {
                        partial[t][r] =
                            s.dot_step(partial[t][r], codes, s.splat_quad(x[t][i][nibble]));
                    }
                }
            }
        }
        for t in 0..T {
            for r in 0..R {
                dots[t][r] = s.add_i32(dots[t][r], s.dot_finish(partial[t][r]));
            }
        }
    }
    dots
}

#[inline(always)]
fn bound<S: Simd>(s: S, dots: S::Ints, trailer: &[Bytes], probe: &Probe, cols: usize) -> Column {
    let input = &probe.input.int8;
    let steps: Column = must_cast(trailer[0]);
    let deviations: Column = must_cast(trailer[1]);
    let dots = s.to_array(s.to_floats(dots));
    // Rounding the input adds an error of scale/√12 for each weight, which is about step/STEP.
    let input_noise = input.scale * (cols as f32 / 12.0).sqrt() / STEP;
    let mut out = [0.0; LANES];
    for lane in 0..LANES {
        let estimate =
            (dots[lane] - CENTRE * input.sum as f32) * steps[lane] * input.scale + probe.offset;
        let of_weights = deviations[lane] * probe.length;
        let of_input = steps[lane] * input_noise;
        out[lane] = estimate + DEVIATIONS * (of_weights * of_weights + of_input * of_input).sqrt();
    }
    out
}
