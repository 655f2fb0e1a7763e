//! Q4_K, Q5_K and Q6_K: blocks of 256 weights, whose groups' scales are small multiples of an f16.
//!
//! That f16 is fixed first, from the widest group. The search is then among the multiples, so no
//! scale is rounded after it has been chosen.

use std::array::from_fn;

use trefoil_kernels::NotFinite;

use super::search::{Fit, Grid, Groups, LANES, covering, max, nearest, ratio};

const BLOCK: usize = 256;
/// The largest scale or minimum of a group in Q4_K and Q5_K.
const SIX_BITS: f32 = 63.0;

/// What is added to a group's plain scale. With few levels, it pays to clip the range.
const Q4_SCALES: &[f32] = &[0.0, -1.0, 1.0, -2.0, 2.0, -3.0];
const Q5_SCALES: &[f32] = &[0.0, -1.0, 1.0, 2.0];
const Q6_SCALES: &[f32] = &[0.0, -1.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
/// What is added to the minimum that centres the levels on the group's range.
const Q4_MINIMUMS: &[f32] = &[0.0, -1.0, 1.0, -2.0, 2.0];
const Q5_MINIMUMS: &[f32] = &[0.0, -1.0, 1.0];

/// A block is its header, then four bits of each code.
pub(crate) fn q4_k(weights: &[f32], out: &mut Vec<u8>) -> Result<(), NotFinite> {
    for block in weights.as_chunks().0 {
        let fits = push_header(block, 15.0, Q4_SCALES, Q4_MINIMUMS, out)?;
        push_nibbles(&fits, out);
    }
    Ok(())
}

/// As Q4_K, with the fifth bits after the header: bit g of byte i is that of weight i in group g.
pub(crate) fn q5_k(weights: &[f32], out: &mut Vec<u8>) -> Result<(), NotFinite> {
    for block in weights.as_chunks().0 {
        let fits = push_header(block, 31.0, Q5_SCALES, Q5_MINIMUMS, out)?;
        let mut fifth_bits = [0; 32];
        for (group, fit) in fits.iter().enumerate() {
            for (byte, code) in fifth_bits.iter_mut().zip(fit.codes) {
                *byte |= code >> 4 << group;
            }
        }
        out.extend(fifth_bits);
        push_nibbles(&fits, out);
    }
    Ok(())
}

/// Fits a block of Q4_K or Q5_K, and appends its two f16 units and its groups' multiples of them.
fn push_header(
    block: &[f32; BLOCK],
    top_code: f32,
    scale_changes: &[f32],
    minimum_changes: &[f32],
    out: &mut Vec<u8>,
) -> Result<[Fit<32>; LANES], NotFinite> {
    let groups = Groups::<32>::new(block.as_chunks().0);
    // A minimum is subtracted, so the levels cannot start above zero.
    let depths = groups.lowest.map(|lowest| max(-lowest, 0.0));
    let spans: [f32; LANES] = from_fn(|lane| groups.highest[lane] + depths[lane]);
    let largest = |values: [f32; LANES]| values.into_iter().fold(0.0, max);
    let units =
        [covering(largest(spans) / top_code / SIX_BITS)?, covering(largest(depths) / SIX_BITS)?];
    let [scale_unit, minimum_unit] = units.map(f32::from);

    let plain_scales = spans.map(|span| ratio(span / top_code, scale_unit));
    let trials = scale_changes.iter().flat_map(|&a| minimum_changes.iter().map(move |&b| (a, b)));
    let fits = groups.fit(top_code, trials, |(scale_change, minimum_change), lane| {
        let step = scale_unit * nearest(plain_scales[lane] + scale_change, SIX_BITS);
        let centred = ratio(depths[lane] + (step * top_code - spans[lane]) / 2.0, minimum_unit);
        Grid { base: -minimum_unit * nearest(centred + minimum_change, SIX_BITS), step }
    });

    let scales = fits.each_ref().map(|fit| ratio(fit.grid.step, scale_unit) as u8);
    let minimums = fits.each_ref().map(|fit| ratio(-fit.grid.base, minimum_unit) as u8);
    out.extend(units.iter().flat_map(|unit| unit.to_le_bytes()));
    push_six_bits(scales, minimums, out);
    Ok(fits)
}

/// Packs sixteen numbers into twelve bytes. Those of the first four groups get a byte each, whose
/// spare bits hold the top two of the last four groups'. The low four of those follow.
fn push_six_bits(scales: [u8; LANES], minimums: [u8; LANES], out: &mut Vec<u8>) {
    for six_bits in [scales, minimums] {
        out.extend((0..4).map(|group| six_bits[group] | six_bits[group + 4] >> 4 << 6));
    }
    out.extend((4..8).map(|group| scales[group] & 15 | minimums[group] << 4));
}

/// Each two groups share 32 bytes.
fn push_nibbles(fits: &[Fit<32>; LANES], out: &mut Vec<u8>) {
    for [low, high] in fits.as_chunks().0 {
        out.extend(low.codes.iter().zip(high.codes).map(|(low, high)| low & 15 | high << 4));
    }
}

/// A block is the low four bits of each code, the high two, a signed multiple for each group of 16,
/// and the unit. Each half of the block has its codes packed apart.
pub(crate) fn q6_k(weights: &[f32], out: &mut Vec<u8>) -> Result<(), NotFinite> {
    /// The code of a weight of 0.
    const ZERO: f32 = 32.0;
    /// The widest group's plain scale, which leaves it room to grow within an i8.
    const WIDEST: f32 = 120.0;
    for block in weights.as_chunks::<BLOCK>().0 {
        let groups = block.as_chunks::<16>().0;
        let halves = [Groups::new(&groups[..LANES]), Groups::new(&groups[LANES..])];
        let extremes = halves.iter().flat_map(|half| (0..LANES).map(|lane| half.extreme(lane)));
        let stored_unit = covering(extremes.map(f32::abs).fold(0.0, max) / ZERO / WIDEST)?;
        let unit = stored_unit.to_f32();

        let halves = halves.each_ref().map(|half| {
            // The largest weight takes the level -32, which has no positive twin.
            let plain: [f32; LANES] = from_fn(|lane| ratio(half.extreme(lane) / -ZERO, unit));
            half.fit(63.0, Q6_SCALES, |change, lane| {
                let step = unit * nearest(plain[lane].abs() + change, 127.0).copysign(plain[lane]);
                Grid { base: -ZERO * step, step }
            })
        });

        let codes = halves.each_ref().map(|fits| fits.each_ref().map(|fit| fit.codes));
        for half in codes.iter().map(|half| half.as_flattened()) {
            out.extend((0..64).map(|at| half[at] & 15 | half[at + 64] << 4));
        }
        for half in codes.iter().map(|half| half.as_flattened()) {
            let high_bits = |at: usize, run: usize| half[at + 32 * run] >> 4 << (2 * run);
            out.extend((0..32).map(|at| (0..4).fold(0, |byte, run| byte | high_bits(at, run))));
        }
        out.extend(halves.iter().flatten().map(|fit| ratio(fit.grid.step, unit) as i8 as u8));
        out.extend(stored_unit.to_le_bytes());
    }
    Ok(())
}
