//! The arithmetic of every block format, in GEMV and GEMM alike.
//!
//! The columns that share a scale are reduced to one exact integer. Then, in column order,
//! `sum = fma(integer, weight scale × activation scale, sum)`, and `sum = fma(minimum, the
//! activations' total, sum)` where there is a minimum.

use super::format::{Group, Later, QUADS, SIGNED, Scheme};
use crate::matmul::input::Int8Block;
use crate::simd::{Simd, dot_steps};

/// Where the arithmetic finds a group: in registers, or in a panel.
pub(super) trait GroupSource<S: Simd> {
    fn codes(&self, s: S, quad: usize) -> S::Ints;
    fn scale(&self, s: S, part: usize) -> S::Floats;
    fn minimum(&self, s: S, part: usize) -> S::Floats;
}

impl<S: Simd> GroupSource<S> for Group<S> {
    #[inline(always)]
    fn codes(&self, s: S, quad: usize) -> S::Ints {
        s.shr(self.codes[quad], self.raised[quad % 2])
    }

    #[inline(always)]
    fn scale(&self, _: S, part: usize) -> S::Floats {
        self.scales[part]
    }

    #[inline(always)]
    fn minimum(&self, _: S, part: usize) -> S::Floats {
        self.minimums[part]
    }
}

/// [`accumulate`] for one token and a group whose codes are [`Group::raised`]. The sums are as much
/// too large as the codes, so it needs the 32-bit sums of a dot-product instruction.
#[inline(always)]
pub(super) fn accumulate_raised<S: Simd>(
    s: S,
    group: &Group<S>,
    offset: i32,
    x: &Int8Block,
    sums: &mut S::Floats,
) {
    let mut chains = [s.splat_i32((-offset * x.sum) << group.raised[0]), s.splat_i32(0)];
    for (quad, &values) in x.values.as_chunks().0.iter().enumerate() {
        chains[quad % 2] = s.dot_step(chains[quad % 2], group.codes[quad], s.splat_quad(values));
    }
    let dots = s.add_i32(chains[0], s.sar(chains[1], group.raised[1] - group.raised[0]));
    let scale = s.mul(group.scales[0], s.splat(x.scale));
    *sums = s.fma(s.to_floats(s.sar(dots, group.raised[0])), scale, *sums);
}

/// Whether registers are few, and dot products take several instructions.
pub(super) const fn is_narrow<S: Simd>() -> bool {
    !S::WIDE && !S::HAS_DOT
}

/// Whether 16-bit sums must be widened within a group, which takes registers that are scarce.
pub(super) const fn has_short_spans<S: Simd, C: Scheme>() -> bool {
    !S::WIDE && C::MAX_CODE != SIGNED && dot_steps::<S>(C::MAX_CODE) < QUADS / C::PARTS
}

/// Adds to `sums` the products of one group from each of `V` vectors of rows with `T` tokens.
#[inline(always)]
pub(super) fn accumulate<S: Simd, C: Scheme, const V: usize, const T: usize>(
    s: S,
    weights: [&impl GroupSource<S>; V],
    offset: i32,
    x: [&Int8Block; T],
    sums: &mut [[S::Floats; V]; T],
    later: Later,
) {
    let offset = match C::MAX_CODE {
        SIGNED => S::SIGNED_BIAS,
        _ if C::MINIMUM => 0,
        _ => offset,
    };
    let quads = QUADS / C::PARTS;
    // With one sum, each dot product would wait for the one before, so it is cut into two chains.
    let chain = if const { V * T == 1 && S::WIDE } { QUADS / 2 } else { quads };
    let steps = chain
        .min(const { if C::MAX_CODE == SIGNED { QUADS } else { dot_steps::<S>(C::MAX_CODE) } });
    for part in 0..C::PARTS {
        let mut dots = [[s.splat_i32(0); V]; T];
        for t in 0..T {
            let sum = if C::PARTS == 1 { x[t].sum } else { x[t].half_sums[part] };
            dots[t] = [s.splat_i32(-offset * sum); V];
        }
        for span in 0..quads / steps {
            // Sums that are 32 bits wide can start from the offset, which saves an addition.
            let direct = const { S::HAS_DOT || C::MAX_CODE == SIGNED } && span == 0;
            let mut partial = if direct { dots } else { [[s.splat_i32(0); V]; T] };
            // If the compiler unrolls this loop, it moves all multiplications ahead of their
            // additions and runs out of registers. `black_box` hides the count, so that it cannot.
            let rolled = const { is_narrow::<S>() && T > 2 } && steps > 2;
            for step in 0..if rolled { std::hint::black_box(steps).min(steps) } else { steps } {
                later.prefetch(s, part * quads + span * steps + step);
                dot_quad::<S, C, V, T>(
                    s,
                    weights,
                    x,
                    part * quads + span * steps + step,
                    &mut partial,
                );
            }
            for t in 0..T {
                for v in 0..V {
                    let mut dot = partial[t][v];
                    if const { C::MAX_CODE != SIGNED } {
                        dot = s.dot_finish(dot);
                    }
                    dots[t][v] = if direct { dot } else { s.add_i32(dots[t][v], dot) };
                }
            }
        }
        for t in 0..T {
            for v in 0..V {
                let scale = s.mul(weights[v].scale(s, part), s.splat(x[t].scale));
                sums[t][v] = s.fma(s.to_floats(dots[t][v]), scale, sums[t][v]);
                if C::MINIMUM {
                    let total = if C::PARTS == 1 { x[t].total } else { x[t].half_totals[part] };
                    sums[t][v] = s.fma(weights[v].minimum(s, part), s.splat(total), sums[t][v]);
                }
            }
        }
    }
}

#[inline(always)]
fn dot_quad<S: Simd, C: Scheme, const V: usize, const T: usize>(
    s: S,
    weights: [&impl GroupSource<S>; V],
    x: [&Int8Block; T],
    quad: usize,
    partial: &mut [[S::Ints; V]; T],
) {
    for t in 0..T {
        let values = s.splat_quad(x[t].values.as_chunks().0[quad]);
        for v in 0..V {
            let codes = weights[v].codes(s, quad);
            partial[t][v] = if const { C::MAX_CODE == SIGNED } {
                s.dot_signed(partial[t][v], codes, values)
            } else {
                s.dot_step(partial[t][v], codes, values)
            };
            if const { is_narrow::<S>() && T == 2 } {
                partial[t][v] = s.pin(partial[t][v]);
            }
        }
    }
}
