//! A 4-bit copy of an output head, which bounds every logit from above for a quarter of the reads.
//!
//! Plain 4-bit rounding is too coarse for real heads, whose rows share a large mean and whose
//! inputs have a few huge values. So rows are centred, and a random [`Rotation`] spreads each row
//! and each input evenly over all dimensions. A logit's rounding error is then close to Gaussian,
//! with a deviation that is known for each row; the bound lies [`DEVIATIONS`] of them above the
//! estimate.
//!
//! Rows are kept in panels of 16, one in each lane, so that scoring needs no shuffle or fold.

use bytemuck::must_cast;

use crate::math::round;
use crate::simd::{Bytes, Simd, dot_steps, in_groups};
use crate::{Column, Input, LANES, Scratch};

/// How many standard deviations of rounding error a bound allows for.
pub const DEVIATIONS: f32 = 7.0;

/// The step, in standard deviations, of the best uniform 16-level quantizer for a Gaussian.
const STEP: f32 = 0.3352;
/// A code stands for `(code - CENTRE) × step`.
const CENTRE: f32 = 7.5;
const PASSES: usize = 4;
const PREFETCH: usize = 1024;

/// A fixed orthogonal map: passes of random signs, 8-point Hadamard transforms and a shuffle.
pub struct Rotation {
    cols: usize,
    /// For each pass and dimension, ±1/√8.
    signs: Vec<f32>,
}

impl Rotation {
    /// The rotation for vectors of `cols` values.
    pub fn new(cols: usize) -> Self {
        let mut state = 0x9e37_79b9_7f4a_7c15_u64;
        let mut sign = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            if state >> 63 == 0 { 0.125f32.sqrt() } else { -(0.125f32.sqrt()) }
        };
        Self { cols, signs: (0..PASSES * cols.next_multiple_of(LANES)).map(|_| sign()).collect() }
    }

    /// The length of a rotated vector.
    pub fn rotated_len(&self) -> usize {
        self.cols.next_multiple_of(LANES)
    }

    /// The vectors in a panel: codes, eight columns in each, then the rows' steps and deviations.
    pub fn panel_len(&self) -> usize {
        self.rotated_len() / 8 + 2
    }

    /// Rotates 16 rows, given one after another, and returns them with one row in each lane.
    #[inline(always)]
    fn apply<'a, S: Simd>(&self, s: S, rows: &[f32], scratch: &'a mut Scratch) -> &'a [Column] {
        let len = self.rotated_len();
        let (mut from, mut to, _) = scratch.take::<Column, Column, u8>(len, len, 0);
        for (i, columns) in from.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            *columns = must_cast(s.load_transposed(bytemuck::cast_slice(&rows[4 * i..]), 4 * len));
        }
        for signs in self.signs.chunks_exact(len) {
            for (i, out) in to.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                let mut v = [s.splat(0.0); 8];
                for j in 0..8 {
                    v[j] = s.mul(s.load(&from[i + j * (len / 8)]), s.splat(signs[8 * i + j]));
                }
                for distance in [1, 2, 4] {
                    for j in 0..8 {
                        if j & distance == 0 {
                            let (a, b) = (v[j], v[j + distance]);
                            (v[j], v[j + distance]) = (s.add(a, b), s.fma(b, s.splat(-1.0), a));
                        }
                    }
                }
                *out = must_cast(v);
            }
            std::mem::swap(&mut from, &mut to);
        }
        from
    }
}

/// Rotates, in place, 16 vectors of [`Rotation::rotated_len`] values.
pub(crate) fn rotate<S: Simd>(rotation: &Rotation, rows: &mut [f32], scratch: &mut Scratch) {
    S::enter(
        #[inline(always)]
        |s| {
            let columns = rotation.apply(s, rows, scratch);
            for (lane, row) in rows.chunks_exact_mut(columns.len()).enumerate().take(LANES) {
                for (value, column) in row.iter_mut().zip(columns) {
                    *value = column[lane];
                }
            }
        },
    );
}

/// Rotates 16 centred rows of [`Rotation::rotated_len`] values, and rounds them into a panel.
pub(crate) fn build<S: Simd>(
    rotation: &Rotation,
    rows: &[f32],
    panel: &mut [Bytes],
    scratch: &mut Scratch,
) {
    S::enter(
        #[inline(always)]
        |s| {
            let columns = rotation.apply(s, rows, scratch);
            let count = columns.len() as f32;
            let mut squares = s.splat(0.0);
            for column in columns {
                squares = s.fma(s.load(column), s.load(column), squares);
            }
            let steps = s.to_array(squares).map(|sum| ((sum / count).sqrt() * STEP).max(1e-20));
            let factors = steps.map(|step| 1.0 / step);

            let (codes, trailer) = panel.split_at_mut(columns.len() / 8);
            // In steps: each row times itself, the row times its codes, and the codes' own square.
            let [mut own, mut mixed, mut coded] = [[0.0f32; LANES]; 3];
            for (out, eight) in codes.iter_mut().zip(columns.as_chunks::<8>().0) {
                let mut words = [0i32; LANES];
                for (j, column) in eight.iter().enumerate() {
                    for lane in 0..LANES {
                        let exact = column[lane] * factors[lane];
                        let code = round(exact + CENTRE).clamp(0, 15);
                        let rounded = code as f32 - CENTRE;
                        own[lane] = exact.mul_add(exact, own[lane]);
                        mixed[lane] = exact.mul_add(rounded, mixed[lane]);
                        coded[lane] = rounded.mul_add(rounded, coded[lane]);
                        // Columns 0 to 3 fill the low nibbles, and 4 to 7 the high ones.
                        words[lane] |= code << (8 * (j % 4) + 4 * (j / 4));
                    }
                }
                *out = must_cast(words);
            }
            // Rounding shrinks a row by about 1%, which would lower the very logits that are highest.
            // Stretching it back leaves an error at right angles to the row.
            let (mut steps, mut deviations) = (steps, [0.0; LANES]);
            for lane in 0..LANES {
                let stretch = if mixed[lane] > 0.0 { own[lane] / mixed[lane] } else { 1.0 };
                let error = (stretch * stretch * coded[lane] - own[lane]).abs();
                deviations[lane] = (error / count).sqrt() * steps[lane];
                steps[lane] *= stretch;
            }
            trailer.copy_from_slice(&[must_cast(steps), must_cast(deviations)]);
        },
    );
}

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

/// Writes, for each probe in turn, an upper bound on the logit of every row in `panels`.
pub(crate) fn bounds<S: Simd>(
    rotation: &Rotation,
    panels: &[Bytes],
    probes: &[Probe],
    out: &mut [Column],
) {
    let (len, count) = (rotation.panel_len(), panels.len() / rotation.panel_len());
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
    let (count, vectors) = (panels.len() / panel_len, panel_len - 2);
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
    let [steps, deviations]: [Column; 2] = [must_cast(trailer[0]), must_cast(trailer[1])];
    let dots = s.to_array(s.to_floats(dots));
    // Rounding the input adds an error of scale/√12 for each weight, which is about step/STEP.
    let input_noise = input.scale * (cols as f32 / 12.0).sqrt() / STEP;
    let mut out = [0.0; LANES];
    for lane in 0..LANES {
        let estimate =
            (dots[lane] - CENTRE * input.sum as f32) * steps[lane] * input.scale + probe.offset;
        let [of_weights, of_input] = [deviations[lane] * probe.length, steps[lane] * input_noise];
        out[lane] = estimate + DEVIATIONS * (of_weights * of_weights + of_input * of_input).sqrt();
    }
    out
}
