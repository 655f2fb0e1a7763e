//! The head's screen: its rotation loses nothing, and its bounds are safe without being loose.

use proptest::prelude::*;
use trefoil_kernels::screen::{DEVIATIONS, Probe, Rotation};
use trefoil_kernels::{InputFormat, Kernels, LANES};

use crate::support::*;

/// The mean square error for a unit Gaussian in each stage. The second is that of the best uniform
/// 16-level quantizer (J. Max, "Quantizing for minimum distortion", 1960). The first is the
/// integral for 8 levels at twice that step, 0.6704.
const DISTORTIONS: [f64; 2] = [0.04077, 0.01154];

/// Pads up to 16 vectors with zeros, to what the screen's kernels take.
fn padded(rotation: &Rotation, vectors: &[f32], cols: usize) -> Vec<f32> {
    let mut out = vec![0.0; LANES * rotation.rotated_len()];
    for (out, vector) in out.chunks_mut(rotation.rotated_len()).zip(vectors.chunks(cols)) {
        out[..cols].copy_from_slice(vector);
    }
    out
}

fn rotated(kernels: &Kernels, vectors: &[f32], cols: usize) -> Vec<f32> {
    let rotation = Rotation::new(cols);
    let mut out = padded(&rotation, vectors, cols);
    (kernels.rotate)(&rotation, &mut out, &mut used_scratch(kernels));
    out
}

/// Both stages' bounds on every row, each as `[probe][row]`.
fn both_stages(
    kernels: &Kernels,
    rotation: &Rotation,
    panels: &[[u8; 4 * LANES]],
    records: &[u8],
    probes: &[Probe],
) -> Vec<f32> {
    let count = records.len() / rotation.record_len();
    let mut first = vec![[f32::NAN; LANES]; probes.len() * count / LANES];
    let panels = guarded(panels.as_flattened());
    (kernels.screen.run)(rotation, panels.as_ref().as_chunks().0, probes, &mut first);
    let first = first.into_flattened();
    let mut second = first.clone();
    let records = guarded(records);
    // Backwards, so that a row's number is not its place in the list.
    let rows: Vec<_> = (0..count as u32).rev().collect();
    for (probe, bounds) in probes.iter().zip(second.chunks_mut(count)) {
        bounds.reverse();
        (kernels.refine.run)(rotation, records.as_ref(), &rows, probe, bounds);
        bounds.reverse();
    }
    [first, second].concat()
}

/// The bounds for up to 16 inputs, as `[stage][input][row]`, once every instruction set agrees.
fn bounds(rows: &[f32], inputs: &[f32], cols: usize, offset: f32) -> Vec<f32> {
    let rotation = Rotation::new(cols);
    let count = rows.len() / cols / LANES;
    same_on_every_isa(|kernels| {
        let mut panels = vec![[0xff; 4 * LANES]; count * rotation.panel_len()];
        let mut records = vec![0xff; count * LANES * rotation.record_len()];
        let mut scratch = used_scratch(kernels);
        let parts = (panels.chunks_mut(rotation.panel_len()))
            .zip(records.chunks_mut(LANES * rotation.record_len()));
        for ((panel, records), rows) in parts.zip(rows.chunks(LANES * cols)) {
            let rows = padded(&rotation, rows, cols);
            (kernels.build_screen)(&rotation, &rows, panel, records, &mut scratch);
        }
        let probes: Vec<_> = (rotated(kernels, inputs, cols).chunks(rotation.rotated_len()))
            .take(inputs.len() / cols)
            .map(|x| Probe {
                input: prepare(kernels, InputFormat::Int8, x, x.len()).remove(0),
                length: dot(x, x).sqrt() as f32,
                offset,
            })
            .collect();
        both_stages(kernels, &rotation, &panels, &records, &probes)
    })
}

/// How far each stage's bounds lie above the true logits, in the deviations that theory gives.
fn margins(rows: &[f32], inputs: &[f32], cols: usize, offset: f32) -> [Vec<f64>; 2] {
    let len = Rotation::new(cols).rotated_len() as f64;
    let mut bounds = bounds(rows, inputs, cols, offset).into_iter();
    DISTORTIONS.map(|distortion| {
        let pairs = inputs.chunks(cols).flat_map(|x| rows.chunks(cols).map(move |row| (row, x)));
        let margin = |((row, x), bound): ((&[f32], &[f32]), f32)| {
            let deviation = (distortion * dot(row, row) * dot(x, x) / len).sqrt();
            (f64::from(bound) - f64::from(offset) - dot(row, x)) / deviation
        };
        pairs.zip(&mut bounds).map(margin).collect()
    })
}

/// Checks every instruction set's bounds against the true logits, and returns the margins.
pub(crate) fn check_bounds(cols: usize, panels: usize, probes: usize, seed: u64) -> [Vec<f64>; 2] {
    let mut random = Random(seed);
    // Rows, like inputs, differ in size and have outliers.
    let rows = random.activations(panels * LANES, cols);
    let inputs = random.activations(probes, cols);
    let margins = margins(&rows, &inputs, cols, 0.0);
    for margin in margins.iter().flatten() {
        assert!(*margin > 0.0, "a bound is {margin} deviations from its logit");
    }
    margins
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn rotating_keeps_lengths_and_angles(cols in 1..400usize, seed: u64) {
        let vectors = Random(seed).activations(LANES, cols);
        let found = same_on_every_isa(|kernels| rotated(kernels, &vectors, cols));
        let pairs: Vec<_> = vectors.chunks(cols).zip(found.chunks(found.len() / LANES)).collect();
        for (i, (a, rotated_a)) in pairs.iter().enumerate() {
            for (b, rotated_b) in &pairs[i..] {
                // Each vector has four passes of a rounded constant, a product and three sums.
                let slack = 2.0 * 4.0 * 5.0 * ROUNDING * (dot(a, a) * dot(b, b)).sqrt();
                assert!((dot(rotated_a, rotated_b) - dot(a, b)).abs() <= slack);
            }
        }
    }

    #[test]
    fn bounds_lie_above_the_logits(cols in 1..200usize, panels in 1..10usize, probes in 1..10usize, seed: u64) {
        check_bounds(cols, panels, probes, seed);
    }
}

#[test]
fn rotating_spreads_a_spike_over_all_dimensions() {
    for cols in [256, 576, 2560] {
        let mut spikes = vec![0.0; LANES * cols];
        for (lane, vector) in spikes.chunks_mut(cols).enumerate() {
            vector[lane * 37 % cols] = (cols as f32).sqrt();
        }
        // The values now have deviation 1. Among this many, a Gaussian's largest is near 4.
        let found = same_on_every_isa(|kernels| rotated(kernels, &spikes, cols));
        let largest = found.iter().fold(0.0, |max, x| x.abs().max(max));
        assert!(largest < 6.0, "{largest} at width {cols}");
    }
}

#[test]
fn bounds_lie_the_stated_number_of_deviations_above() {
    for (cols, panels) in [(200, 8), (720, 3), (2560, 3)] {
        for margins in check_bounds(cols, panels, 8, 1) {
            let count = margins.len() as f64;
            let mean = margins.iter().sum::<f64>() / count;
            let spread = (margins.iter().map(|m| (m - mean).powi(2)).sum::<f64>() / count).sqrt();
            assert!((mean - f64::from(DEVIATIONS)).abs() < 0.35, "mean {mean} at width {cols}");
            assert!((0.8..1.35).contains(&spread), "spread {spread} at width {cols}");
        }
    }
}

#[test]
fn an_input_that_points_along_a_row_keeps_its_margin() {
    // The highest logits are those of such rows, and they are the ones that must not be missed.
    let rows = Random(3).floats(LANES * 4096, 1.0);
    let margins = margins(&rows, &rows[..4 * 4096], 4096, 0.5);
    for margin in margins.iter().flat_map(|stage| stage.iter().step_by(LANES + 1)) {
        assert!((margin - f64::from(DEVIATIONS)).abs() < 1.5, "{margin} deviations");
    }
}

#[test]
fn a_row_of_zeros_is_bounded_by_the_offset() {
    let input = Random(2).floats(48, 1.0);
    assert_eq!(bounds(&[0.0; LANES * 48], &input, 48, -2.5), [-2.5; 2 * LANES]);
}

#[test]
fn the_largest_sums_do_not_overflow() {
    // Made by hand: every code is 15, with a step of 1 and no error. That stands for 7 steps in the
    // first stage, and 7.5 in the second.
    let cols = 4096;
    let rotation = Rotation::new(4096);
    let mut panel = vec![[0xff; 4 * LANES]; rotation.panel_len() - 2];
    panel.extend([[1f32; LANES], [0.0; LANES]].map(bytemuck::must_cast::<_, [u8; 4 * LANES]>));
    let record = [&[0xff; 4096 / 8], bytemuck::cast_slice(&[1f32, 0.0, 1.0, 0.0])].concat();
    for value in [127.0, -127.0] {
        let found = same_on_every_isa(|kernels| {
            let input = prepare(kernels, InputFormat::Int8, &vec![value; cols], cols).remove(0);
            let probe = Probe { input, ..Probe::default() };
            both_stages(kernels, &rotation, &panel, &record.repeat(LANES), &[probe])
        });
        for (found, steps) in found.chunks(LANES).zip([7.0, 7.5]) {
            // What is left is the allowance for rounding the input. An overflow would cost 65,536.
            let exact = steps * f64::from(value) * cols as f64;
            assert_close(found, &[Expected { value: exact + 500.0, slack: 500.0 }; LANES]);
        }
    }
}
