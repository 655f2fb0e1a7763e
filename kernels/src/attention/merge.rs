//! From the pages' partials to attention's output.

use super::page::HeadSize;
use crate::Column;
use crate::elementwise::math::exp;
use crate::simd::Simd;

/// Folds each partial of a later page into its counterpart in `totals`.
pub(crate) fn merge<S: Simd>(size: HeadSize, totals: &mut [Column], later: &[Column]) {
    let last = size.vectors();
    S::enter(
        #[inline(always)]
        |s| {
            for (total, later) in
                totals.chunks_exact_mut(last + 1).zip(later.chunks_exact(last + 1))
            {
                let [max, sum, ..] = total[last];
                let [later_max, later_sum, ..] = later[last];
                // The side with the lower maximum is scaled down to the other's.
                let shrink = exp(-(max - later_max).abs());
                let top = if max < later_max { later_max } else { max };
                let keep = if max < later_max { shrink } else { 1.0 };
                let take = if max < later_max { 1.0 } else { shrink };
                for (total, later) in total.iter_mut().zip(&later[..last]) {
                    *total = s.to_array(s.fma(
                        s.load(total),
                        s.splat(keep),
                        s.mul(s.load(later), s.splat(take)),
                    ));
                }
                total[last][0] = top;
                total[last][1] = sum.mul_add(keep, later_sum * take);
            }
        },
    );
}

/// Writes the attention outputs that fully merged partials stand for, one head after another.
/// If there are `sinks`, each is one more score in its head's softmax, of a value of zero.
pub fn finish(size: HeadSize, totals: &[Column], sinks: &[f32], out: &mut [f32]) {
    let heads = totals.chunks_exact(size.partial_len()).zip(out.chunks_exact_mut(size.0));
    for (head, (total, out)) in heads.enumerate() {
        let [max, sum, ..] = total[size.vectors()];
        let factor = 1.0 / sinks.get(head).map_or(sum, |sink| sum + exp(sink - max));
        for (out, value) in out.iter_mut().zip(total.as_flattened()) {
            *out = value * factor;
        }
    }
}
