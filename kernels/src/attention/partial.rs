//! One page's partial: scores, their softmax, and the weighted sum of the values.

use std::ops::Range;

use super::page::{Halves, HeadSize, PAGE};
use crate::elementwise::math::exp;
use crate::simd::{Simd, in_groups};
use crate::{Column, LANES, Scratch};

/// The most queries whose sums stay in registers together, and so share one read of a page.
const TILE_QUERIES: usize = 6;

/// How many queries to pass in one call of [`Attend`], given more: whole register tiles.
pub const QUERIES_PER_CALL: usize = 4 * TILE_QUERIES;

/// The most tokens that should meet a page together. They share the cost of fetching it, while
/// their queries and partials still fit in the cache beside it.
pub const MAX_TILE_TOKENS: usize = 24;

/// One head's query, and the part of a page that it may see.
#[derive(Clone, Default)]
pub struct Query<'a> {
    /// The query, within the range of f16.
    pub values: &'a [f32],
    /// The page's slots that it sees: at least one. Causality sets the end, and a sliding window
    /// the start.
    pub visible: Range<usize>,
}

/// Writes each query's partial for one page, one after another.
///
/// A score is `query · key × scale`; the scale must be positive, and is usually 1 / √(head size).
/// Every slot from the first that any query sees to the last must have been stored.
pub type Attend = fn(
    page: &[Halves],
    queries: &[Query],
    scale: f32,
    partials: &mut [Column],
    scratch: &mut Scratch,
);

/// See [`Attend`].
pub(crate) fn attend<S: Simd>(
    page: &[Halves],
    queries: &[Query],
    scale: f32,
    partials: &mut [Column],
    scratch: &mut Scratch,
) {
    assert!(scale > 0.0 && queries.iter().all(|query| !query.visible.is_empty()));
    let Some(first_query) = queries.first() else { return };
    let size = HeadSize(first_query.values.len());
    let scores = scratch.take::<Scores>(TILE_QUERIES);
    in_groups!(queries.len(), [6, 4, 3, 2, 1], |first, Q| {
        let queries = &queries[first..];
        let partials = &mut partials[first * size.partial_len()..];
        if S::WIDE {
            attend_group::<S, Q, 4>(page, size, queries, scale, scores, partials);
        } else {
            attend_group::<S, Q, 1>(page, size, queries, scale, scores, partials);
        }
    });
}

/// One query's scores for a page, and then their softmax numerators.
type Scores = [Column; PAGE / LANES];

/// Attends with the first `Q` queries, `V` vectors at a time.
///
/// The group works on every slot that any of its queries sees. A query gives the slots outside its
/// own range a weight of zero, which changes none of its sums.
fn attend_group<S: Simd, const Q: usize, const V: usize>(
    page: &[Halves],
    size: HeadSize,
    queries: &[Query],
    scale: f32,
    scores: &mut [Scores],
    partials: &mut [Column],
) {
    let (keys, values) = page.split_at(size.keys_len());
    let start = queries[..Q].iter().map(|query| query.visible.start).min().unwrap_or(0);
    let end = queries[..Q].iter().map(|query| query.visible.end).max().unwrap_or(0);
    // The vectors of 16 slots that cover `start..end`.
    let used = start / LANES..end.div_ceil(LANES);

    let factors: [&[f32]; Q] = std::array::from_fn(|q| queries[q].values);
    for first in (used.start / V * V..used.end).step_by(V) {
        let ahead = values.as_ptr().wrapping_add(first * size.0);
        let sums = Sums { step: 1, gap: size.0, out_stride: PAGE / LANES, ahead };
        sums.compute::<S, Q, V>(
            &factors,
            &keys[first * size.0..],
            &mut scores.as_flattened_mut()[first..],
        );
    }

    S::enter(
        #[inline(always)]
        |s| {
            let skipped = used.start * LANES;
            for q in 0..Q {
                let visible = queries[q].visible.start - skipped..queries[q].visible.end - skipped;
                let totals = &mut partials[q * size.partial_len() + size.vectors()];
                [totals[0], totals[1]] = softmax(s, &mut scores[q][used.clone()], visible, scale);
            }
        },
    );

    let factors: [&[f32]; Q] = std::array::from_fn(|q| &scores[q].as_flattened()[start..end]);
    let values = &values[start * size.vectors()..];
    let sums = |first: usize| {
        let ahead = page.as_ptr_range().end.wrapping_add(first * PAGE);
        Sums { step: size.vectors(), gap: 1, out_stride: size.partial_len(), ahead }
    };
    let whole = size.vectors() / V * V;
    for first in (0..whole).step_by(V) {
        sums(first).compute::<S, Q, V>(&factors, &values[first..], &mut partials[first..]);
    }
    for first in whole..size.vectors() {
        sums(first).compute::<S, Q, 1>(&factors, &values[first..], &mut partials[first..]);
    }
}

/// The one inner loop of attention: `out[q][v] = Σᵢ factors[q][i] × vectors[i × step + v × gap]`.
struct Sums {
    step: usize,
    gap: usize,
    /// The distance in `out` from one query to the next.
    out_stride: usize,
    /// Where to prefetch, as many bytes as are read. The pass over the keys fetches this page's
    /// values, and the pass over the values fetches the keys of the next page in memory.
    ahead: *const Halves,
}

impl Sums {
    fn compute<S: Simd, const Q: usize, const V: usize>(
        &self,
        factors: &[&[f32]; Q],
        vectors: &[Halves],
        out: &mut [Column],
    ) {
        let Self { step, gap, out_stride, ahead } = *self;
        let len = factors[0].len();
        assert!(len > 0 && (len - 1) * step + (V - 1) * gap < vectors.len());
        S::enter(
            #[inline(always)]
            |s| {
                let mut factors = *factors;
                for q in 0..Q {
                    factors[q] = &factors[q][..len];
                }
                let mut sums = [[s.splat(0.0); V]; Q];
                for i in 0..len {
                    for line in 0..V.div_ceil(2) {
                        s.prefetch_far(ahead.wrapping_add(i * V + 2 * line).cast());
                    }
                    let mut loaded = [s.splat(0.0); V];
                    for v in 0..V {
                        // SAFETY: the index is largest for the last `i` and `v`, which was checked.
                        loaded[v] =
                            s.load_f16(unsafe { vectors.get_unchecked(i * step + v * gap) });
                    }
                    for q in 0..Q {
                        let factor = s.splat(factors[q][i]);
                        for v in 0..V {
                            sums[q][v] = s.fma(factor, loaded[v], sums[q][v]);
                        }
                    }
                }
                for q in 0..Q {
                    let out = &mut out[q * out_stride..][..V];
                    for v in 0..V {
                        out[v] = s.to_array(sums[q][v]);
                    }
                }
            },
        );
    }
}

/// Turns scores into `exp(scaled score - maximum)`, and those outside `visible` into zero.
/// Returns the maximum and the sum.
#[inline(always)]
fn softmax<S: Simd>(s: S, scores: &mut [Column], visible: Range<usize>, scale: f32) -> [f32; 2] {
    // The compiler vectorizes a maximum of integers but not one of floats, so the scores are mapped
    // to integers in the same order. The map is its own inverse.
    let ordered = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
    let flat = scores.as_flattened_mut();
    flat[..visible.start].fill(f32::NEG_INFINITY);
    flat[visible.end..].fill(f32::NEG_INFINITY);
    let mut max = i32::MIN;
    for score in &*flat {
        max = max.max(ordered(score.to_bits() as i32));
    }
    let max = f32::from_bits(ordered(max) as u32) * scale;

    for score in flat {
        *score = exp(*score * scale - max);
    }
    let mut sum = s.splat(0.0);
    for vector in scores {
        sum = s.add(sum, s.load(vector));
    }
    [max, s.sum(sum)]
}
