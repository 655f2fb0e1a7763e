//! The head's screen: its rotation loses nothing, and its bounds are safe without being loose.

use proptest::prelude::*;
use trefoil_kernels::screen::{DEVIATIONS, Probe, Rotation};
use trefoil_kernels::{InputFormat, Kernels, LANES};

use crate::support::*;

/// The mean square error of the best uniform 16-level quantizer for a unit Gaussian
/// (J. Max, "Quantizing for minimum distortion", 1960).
const DISTORTION: f64 = 0.01154;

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

/// The bounds for up to 16 inputs, as `[input][row]`, once every instruction set agrees on them.
fn bounds(rows: &[f32], inputs: &[f32], cols: usize, offset: f32) -> Vec<f32> {
    let rotation = Rotation::new(cols);
    let count = rows.len() / cols / LANES;
    same_on_every_isa(|kernels| {
        let mut panels = vec![[0xff; 4 * LANES]; count * rotation.panel_len()];
        let mut scratch = used_scratch(kernels);
        for (panel, rows) in panels.chunks_mut(rotation.panel_len()).zip(rows.chunks(LANES * cols))
        {
            (kernels.build_screen)(&rotation, &padded(&rotation, rows, cols), panel, &mut scratch);
        }
        let probes: Vec<_> = (rotated(kernels, inputs, cols).chunks(rotation.rotated_len()))
            .take(inputs.len() / cols)
            .map(|x| Probe {
                input: prepare(kernels, InputFormat::Int8, x, x.len()).remove(0),
                length: dot(x, x).sqrt() as f32,
                offset,
            })
            .collect();
        let mut out = vec![[f32::NAN; LANES]; probes.len() * count];
        let panels = guarded(panels.as_flattened());
        (kernels.screen.run)(&rotation, panels.as_ref().as_chunks().0, &probes, &mut out);
        out.into_flattened()
    })
}

/// How far each bound lies above its true logit, in the deviations that theory gives its error.
fn margins(rows: &[f32], inputs: &[f32], cols: usize, offset: f32) -> Vec<f64> {
    let pairs = inputs.chunks(cols).flat_map(|x| rows.chunks(cols).map(move |row| (row, x)));
    let len = Rotation::new(cols).rotated_len() as f64;
    let margin = |((row, x), bound): ((&[f32], &[f32]), f32)| {
        let deviation = (DISTORTION * dot(row, row) * dot(x, x) / len).sqrt();
        (f64::from(bound) - f64::from(offset) - dot(row, x)) / deviation
    };
    pairs.zip(bounds(rows, inputs, cols, offset)).map(margin).collect()
}

/// Checks every instruction set's bounds against the true logits, and returns the margins.
pub(crate) fn check_bounds(cols: usize, panels: usize, probes: usize, seed: u64) -> Vec<f64> {
    let mut random = Random(seed);
    // Rows, like inputs, differ in size and have outliers.
    let rows = random.activations(panels * LANES, cols);
    let inputs = random.activations(probes, cols);
    let margins = margins(&rows, &inputs, cols, 0.0);
    for margin in &margins {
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
    for (cols, panels) in [(200, 8), (2560, 3)] {
        let margins = check_bounds(cols, panels, 8, 1);
        let count = margins.len() as f64;
        let mean = margins.iter().sum::<f64>() / count;
        let spread = (margins.iter().map(|m| (m - mean).powi(2)).sum::<f64>() / count).sqrt();
        assert!((mean - f64::from(DEVIATIONS)).abs() < 0.35, "mean {mean} at width {cols}");
        assert!((0.8..1.35).contains(&spread), "spread {spread} at width {cols}");
    }
}

#[test]
fn an_input_that_points_along_a_row_keeps_its_margin() {
    // The highest logits are those of such rows, and they are the ones that must not be missed.
    let rows = Random(3).floats(LANES * 4096, 1.0);
    let margins = margins(&rows, &rows[..4 * 4096], 4096, 0.0);
    for margin in margins.iter().step_by(LANES + 1) {
        assert!((margin - f64::from(DEVIATIONS)).abs() < 1.5, "{margin} deviations");
    }
}

#[test]
fn a_row_of_zeros_is_bounded_by_the_offset() {
    let input = Random(2).floats(48, 1.0);
    assert_eq!(bounds(&[0.0; LANES * 48], &input, 48, -2.5), [-2.5; LANES]);
}

#[test]
fn the_largest_sums_do_not_overflow() {
    // A panel made by hand: every code is 15, which stands for 7.5 steps of 1, with no error.
    let cols = 4096;
    let rotation = Rotation::new(4096);
    let mut panel = vec![[0xff; 4 * LANES]; rotation.panel_len() - 2];
    panel.extend([[1f32; LANES], [0.0; LANES]].map(bytemuck::must_cast::<_, [u8; 4 * LANES]>));
    for value in [127.0, -127.0] {
        let found = same_on_every_isa(|kernels| {
            let input = prepare(kernels, InputFormat::Int8, &vec![value; cols], cols).remove(0);
            let mut out = [[f32::NAN; LANES]];
            (kernels.screen.run)(
                &rotation,
                &panel,
                &[Probe { input, ..Probe::default() }],
                &mut out,
            );
            out[0].to_vec()
        });
        // What is left is the allowance for rounding the input. One overflow would cost 65,536.
        let exact = 7.5 * f64::from(value) * cols as f64;
        assert_close(&found, &[Expected { value: exact + 500.0, slack: 500.0 }; LANES]);
    }
}
