//! Q5_0 and Q5_1: blocks of 32 weights, for rows that 256 does not divide.

use half::f16;
use trefoil_kernels::NotFinite;

use super::search::{Grid, Groups, LANES, covering};

const BLOCK: usize = 32;
const TOP_CODE: f32 = 31.0;

/// Factors on a block's plain step.
const Q5_0_STEPS: [f32; 10] = [1.0, 0.985, 0.97, 1.015, 1.03, 1.045, 1.06, 1.075, 1.09, 1.105];
const Q5_1_STEPS: [f32; 5] = [1.0, 0.99, 0.98, 0.97, 1.01];
/// How far Q5_1's levels move from the centre of the block's range, in steps.
const Q5_1_SHIFTS: [f32; 3] = [0.0, -0.2, 0.2];

pub(crate) fn q5_0(weights: &[f32], out: &mut Vec<u8>) -> Result<(), NotFinite> {
    /// The code of a weight of 0.
    const ZERO: f32 = 16.0;
    for blocks in weights.as_chunks::<BLOCK>().0.chunks(LANES) {
        let groups = Groups::new(blocks);
        // The largest weight takes the level -16, which has no positive twin.
        let plain = plain_steps(|lane| groups.extreme(lane) / -ZERO)?;
        let fits = groups.fit(TOP_CODE, Q5_0_STEPS, |factor, lane| {
            let step = as_stored(plain[lane] * factor);
            Grid { base: -ZERO * step, step }
        });
        for fit in &fits[..blocks.len()] {
            out.extend(f16::from_f32(fit.grid.step).to_le_bytes());
            push_codes(&fit.codes, out);
        }
    }
    Ok(())
}

pub(crate) fn q5_1(weights: &[f32], out: &mut Vec<u8>) -> Result<(), NotFinite> {
    for blocks in weights.as_chunks::<BLOCK>().0.chunks(LANES) {
        let groups = Groups::new(blocks);
        let Groups { lowest, highest, .. } = groups;
        if lowest.iter().any(|lowest| lowest.abs() > f16::MAX.to_f32()) {
            return Err(NotFinite);
        }
        let plain = plain_steps(|lane| (highest[lane] - lowest[lane]) / TOP_CODE)?;
        let trials = Q5_1_STEPS.into_iter().flat_map(|a| Q5_1_SHIFTS.map(|b| (a, b)));
        let fits = groups.fit(TOP_CODE, trials, |(factor, shift), lane| {
            let step = as_stored(plain[lane] * factor);
            let centred = lowest[lane] + (plain[lane] - step) * TOP_CODE / 2.0;
            Grid { base: as_stored(centred + shift * step), step }
        });
        for fit in &fits[..blocks.len()] {
            out.extend(f16::from_f32(fit.grid.step).to_le_bytes());
            out.extend(f16::from_f32(fit.grid.base).to_le_bytes());
            push_codes(&fit.codes, out);
        }
    }
    Ok(())
}

fn plain_steps(exact: impl Fn(usize) -> f32) -> Result<[f32; LANES], NotFinite> {
    let mut steps = [0.0; LANES];
    for (lane, step) in steps.iter_mut().enumerate() {
        *step = covering(exact(lane))?.to_f32();
    }
    Ok(steps)
}

/// A grid that overflows here has no finite error, so it loses to the plain one.
fn as_stored(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

/// The fifth bits, then bytes that hold the low four of weights i and i + 16.
fn push_codes(codes: &[u8; BLOCK], out: &mut Vec<u8>) {
    let fifth_bits = codes.iter().rev().fold(0, |bits, &code| bits << 1 | u32::from(code >> 4));
    out.extend(fifth_bits.to_le_bytes());
    out.extend((0..BLOCK / 2).map(|at| codes[at] & 15 | codes[at + BLOCK / 2] << 4));
}
