//! Finds, among candidates, the evenly spaced levels that fit a group of weights best.

use std::array::from_fn;

use half::f16;
use trefoil_kernels::NotFinite;

/// The groups that are searched side by side. Each has sums of its own, so the loops vectorise
/// without changing the order of any addition.
pub(super) const LANES: usize = 8;
type Lanes = [f32; LANES];
/// From here on, an f32 has no fraction. Adding it rounds a small number to an integer, which is
/// then the low bits of the sum.
const WHOLE: f32 = (1 << 23) as f32;

/// The levels `base + code × step`.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) base: f32,
    pub(super) step: f32,
}

/// A group's best grid, and its weights' codes on that grid.
pub(super) struct Fit<const LEN: usize> {
    pub(super) grid: Grid,
    pub(super) codes: [u8; LEN],
}

/// [`LANES`] groups of `LEN` weights.
pub(super) struct Groups<const LEN: usize> {
    weights: [Lanes; LEN],
    /// What each weight's squared error is multiplied by.
    importance: [Lanes; LEN],
    pub(super) lowest: Lanes,
    pub(super) highest: Lanes,
}

impl<const LEN: usize> Groups<LEN> {
    /// Takes up to [`LANES`] groups. The other lanes get zeros.
    pub(super) fn new(groups: &[[f32; LEN]]) -> Self {
        let mut weights = [[0.0; LANES]; LEN];
        for (lane, group) in groups.iter().enumerate() {
            for (row, &weight) in weights.iter_mut().zip(group) {
                row[lane] = weight;
            }
        }
        let mut lowest = weights[0];
        let mut highest = weights[0];
        let mut squares = [0.0; LANES];
        for row in &weights {
            for lane in 0..LANES {
                lowest[lane] = min(lowest[lane], row[lane]);
                highest[lane] = max(highest[lane], row[lane]);
                squares[lane] += row[lane] * row[lane];
            }
        }
        // Plain least squares would clip the large weights, on which a model depends most.
        let typical = squares.map(|sum| (sum / LEN as f32).sqrt());
        let importance = weights.map(|row| from_fn(|lane| typical[lane] / 2.0 + row[lane].abs()));
        Self { weights, importance, lowest, highest }
    }

    /// A group's weight of the largest magnitude.
    pub(super) fn extreme(&self, lane: usize) -> f32 {
        if self.highest[lane] > -self.lowest[lane] { self.highest[lane] } else { self.lowest[lane] }
    }

    /// Tries `grid(trial, lane)` for each trial, with the codes `0..=top_code`. The earliest wins a
    /// tie.
    pub(super) fn fit<T: Copy>(
        &self,
        top_code: f32,
        trials: impl IntoIterator<Item = T>,
        grid: impl Fn(T, usize) -> Grid,
    ) -> [Fit<LEN>; LANES] {
        let mut best = Grids::default();
        let mut least = [f32::INFINITY; LANES];
        for trial in trials {
            let mut grids = Grids::default();
            for lane in 0..LANES {
                let Grid { base, step } = grid(trial, lane);
                grids.base[lane] = base;
                grids.step[lane] = step;
            }
            self.keep_better(&grids, top_code, &mut best, &mut least);
        }
        let codes = self.codes(&best, top_code);
        from_fn(|lane| Fit {
            grid: Grid { base: best.base[lane], step: best.step[lane] },
            codes: from_fn(|at| codes[at][lane] as u8),
        })
    }

    /// Where `grids` has less error than `least`, replaces that and `best`.
    // Inlined, it is vectorised only in part.
    #[inline(never)]
    fn keep_better(&self, grids: &Grids, top_code: f32, best: &mut Grids, least: &mut Lanes) {
        let Grids { base, step } = grids;
        let inverse = step.map(|step| ratio(1.0, step));
        let mut errors = [0.0; LANES];
        for (weights, importance) in self.weights.iter().zip(&self.importance) {
            for lane in 0..LANES {
                let height = weights[lane] - base[lane];
                let error = height - nearest(height * inverse[lane], top_code) * step[lane];
                errors[lane] += importance[lane] * error * error;
            }
        }
        // A branch here could not be predicted.
        let masks: [u32; LANES] =
            from_fn(|lane| u32::from(errors[lane] < least[lane]).wrapping_neg());
        for (old, new) in [(&mut best.base, base), (&mut best.step, step), (least, &errors)] {
            for lane in 0..LANES {
                let bits = new[lane].to_bits() & masks[lane] | old[lane].to_bits() & !masks[lane];
                old[lane] = f32::from_bits(bits);
            }
        }
    }

    /// The codes are the low bytes.
    #[inline(never)]
    fn codes(&self, Grids { base, step }: &Grids, top_code: f32) -> [[u32; LANES]; LEN] {
        let inverse = step.map(|step| ratio(1.0, step));
        let mut codes = [[0; LANES]; LEN];
        for (codes, weights) in codes.iter_mut().zip(&self.weights) {
            for lane in 0..LANES {
                let code = nearest((weights[lane] - base[lane]) * inverse[lane], top_code);
                codes[lane] = (code + WHOLE).to_bits();
            }
        }
        codes
    }
}

/// A [`Grid`] for each lane.
#[derive(Default)]
struct Grids {
    base: Lanes,
    step: Lanes,
}

/// The nearest integer in `0..=top_code`. `f32::round` is a call on x86-64, and does not vectorise.
#[inline(always)]
pub(super) fn nearest(value: f32, top_code: f32) -> f32 {
    min(max(value, 0.0), top_code) + WHOLE - WHOLE
}

/// `a / b`, or 0 for the scale of a group of zeros.
#[inline(always)]
pub(super) fn ratio(a: f32, b: f32) -> f32 {
    if b == 0.0 { 0.0 } else { a / b }
}

/// Unlike `f32::min`, it leaves the CPU no choice between 0 and -0.
#[inline(always)]
fn min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

/// As [`min`].
#[inline(always)]
pub(super) fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// Rounds a scale away from zero. Small ones have few bits in f16, and rounding those down would
/// leave the largest weights out of reach.
pub(super) fn covering(scale: f32) -> Result<f16, NotFinite> {
    let near = f16::from_f32(scale);
    let stored = f16::from_bits(near.to_bits() + u16::from(near.to_f32().abs() < scale.abs()));
    if stored.is_finite() { Ok(stored) } else { Err(NotFinite) }
}
