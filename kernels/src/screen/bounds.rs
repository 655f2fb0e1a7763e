//! The first stage: upper bounds on all logits, from three bits of each weight.

use bytemuck::must_cast;

use super::layout::{CENTRE, Precision, unpack};
use super::probe::Probe;
use super::rotation::Rotation;
use crate::matmul::tiles::{TileShape, small_tiles};
use crate::simd::{Bytes, Simd, dot_steps, in_groups};
use crate::{Column, LANES};

/// Writes an upper bound on the logit of every row in `panels`, as `[probe][panel]`.
pub type Bounds = fn(rotation: &Rotation, panels: &[Bytes], probes: &[Probe], out: &mut [Column]);

/// How far ahead of its reads each stream of panels prefetches, in bytes.
const PREFETCH: usize = 1024;

/// The activations that one triple multiplies.
type Quads = [[u8; 4]; 8];

/// The tiles in which `threads` threads should screen `rows` rows. They hold whole panels.
pub fn tiles(probes: usize, rows: usize, threads: usize) -> TileShape {
    small_tiles(probes, rows, threads)
}

/// See [`Bounds`].
pub(crate) fn bounds<S: Simd>(
    rotation: &Rotation,
    panels: &[Bytes],
    probes: &[Probe],
    out: &mut [Column],
) {
    let count = panels.len() / rotation.panel_len();
    if probes.len() == 1 {
        sweep::<S, 4, 1>(rotation, panels, probes, out);
    } else if const { S::WIDE } {
        in_groups!(probes.len(), [4, 3, 2, 1], |first, T| {
            sweep::<S, 4, T>(rotation, panels, &probes[first..], &mut out[first * count..])
        });
    } else {
        in_groups!(probes.len(), [4, 2, 1], |first, T| {
            sweep::<S, 1, T>(rotation, panels, &probes[first..], &mut out[first * count..])
        });
    }
}

/// Screens with the first `T` probes, reading `R` distant panels at a time.
fn sweep<S: Simd, const R: usize, const T: usize>(
    rotation: &Rotation,
    panels: &[Bytes],
    probes: &[Probe],
    out: &mut [Column],
) {
    let panel_len = rotation.panel_len();
    let count = panels.len() / panel_len;
    let triples = panel_len / 3;
    let x: [&[Quads]; T] =
        std::array::from_fn(|t| &bytemuck::cast_slice(&probes[t].input.int8.values)[..triples]);
    let stream_len = count.div_ceil(R);
    S::enter(
        #[inline(always)]
        |s| {
            for step in 0..stream_len {
                let picked: [usize; R] =
                    std::array::from_fn(|r| (step + r * stream_len).min(count - 1));
                let mut streams: [&[[Bytes; 3]]; R] = [&[]; R];
                let mut trailers: [&[Bytes]; R] = [&[]; R];
                for r in 0..R {
                    let panel = &panels[picked[r] * panel_len..][..panel_len];
                    (streams[r], trailers[r]) = panel.as_chunks();
                    streams[r] = &streams[r][..triples];
                }
                let dots = dot_products(s, &streams, &x, triples);
                for t in 0..T {
                    for r in 0..R {
                        out[t * count + picked[r]] =
                            bound(s, dots[t][r], trailers[r], &probes[t], rotation.rotated_len());
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn dot_products<S: Simd, const R: usize, const T: usize>(
    s: S,
    streams: &[&[[Bytes; 3]]; R],
    x: &[&[Quads]; T],
    triples: usize,
) -> [[S::Ints; R]; T] {
    let mut dots = [[s.splat_i32(0); R]; T];
    let span = dot_steps::<S>(7) / 8;
    for start in (0..triples).step_by(span) {
        let mut partial = [[s.splat_i32(0); R]; T];
        for i in start..triples.min(start + span) {
            for r in 0..R {
                for vector in &streams[r][i] {
                    s.prefetch(vector.as_ptr().wrapping_add(PREFETCH));
                }
            }
            // The compiler would not unroll a loop over the quads, which all unpack differently.
            // The streams take turns, so that no sum waits for its own last step.
            macro_rules! quads {
                ($($quad:literal)+) => {$(
                    for r in 0..R {
                        let codes = unpack(s, &streams[r][i], $quad);
                        for t in 0..T {
                            let values = s.splat_quad(x[t][i][$quad]);
                            partial[t][r] = s.pin(s.dot_step(partial[t][r], codes, values));
                        }
                    }
                )+};
            }
            quads!(0 1 2 3 4 5 6 7);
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
    let mut out = [0.0; LANES];
    for lane in 0..LANES {
        let row = Precision { step: steps[lane], deviation: deviations[lane] };
        // Each last bit is taken to be a half.
        let dot = 2.0 * dots[lane] + (0.5 - CENTRE) * input.sum as f32;
        out[lane] = dot * row.step * input.scale + probe.allowance(row, cols);
    }
    out
}
