//! What takes the head's place in an embedder or a reranker: from hidden states to one output a text.

use trefoil_kernels::NotFinite;
use trefoil_model::{ModelSpec, Pooled, Pooling, Weights};

use super::batch::BatchEntry;
use super::linear::add;
use super::pass::Pass;
use super::{Outcome, forward};
use crate::exec::Executor;
use crate::types::{Error, Result};

/// The pooling that a model really does: its own, unless that is [`Pooling::Rank`].
pub(crate) fn rows_pooled(spec: &ModelSpec) -> Pooling {
    match spec.pooling {
        Some(Pooling::Rank) | None if spec.is_causal() => Pooling::Last,
        Some(Pooling::Rank) | None => Pooling::First,
        Some(pooling) => pooling,
    }
}

/// Runs the entries through the transformer, pools each one's logit rows, and projects the result.
/// A pass that is abandoned gives no vectors.
pub(crate) fn forward_and_pool(
    spec: &ModelSpec,
    weights: &Weights,
    executor: &mut Executor,
    entries: &mut [BatchEntry],
    abandoned: &dyn Fn() -> bool,
) -> Result<Vec<Vec<f32>>> {
    if forward(spec, weights, None, executor, entries, abandoned)? == Outcome::Abandoned {
        return Ok(Vec::new());
    }
    let not_finite = |NotFinite| Error::NotFinite { place: "the pooled vector".to_owned() };
    let (mut pass, x) = Pass::resume(spec, executor, entries);
    let means = x.hidden.resize(pass.entries.len() * spec.width);
    pass.pool.chunks(means, spec.width, |entry, mean, _| {
        let first = pass.rows.partition_point(|row| row.entry < entry);
        let count = pass.entries[entry].logit_rows;
        mean.fill(0.0);
        x.residual.chunks_exact(spec.width).skip(first).take(count).for_each(|row| add(mean, row));
        mean.iter_mut().for_each(|sum| *sum /= count as f32);
    });
    pass.rows.dedup_by_key(|row| row.entry);
    for (&part, linear) in &weights.pooled {
        pass.norm_and_quantize(&x.hidden, None, [linear]).map_err(not_finite)?;
        pass.project([linear], &mut x.hidden);
        if part == Pooled::Pooler {
            // With a cap of 1, this is tanh.
            (pass.kernels.soft_cap)(&mut x.hidden, 1.0);
        }
    }
    if !x.hidden.iter().all(|value| value.is_finite()) {
        return Err(not_finite(NotFinite));
    }
    Ok(x.hidden.chunks(x.hidden.len() / pass.rows.len()).map(<[f32]>::to_vec).collect())
}

/// What a caller gets of a pooled vector: its first `dimensions` at unit length, or one logit.
pub(crate) fn output(spec: &ModelSpec, mut vector: Vec<f32>, dimensions: usize) -> Vec<f32> {
    if spec.pooling == Some(Pooling::Rank) {
        return vec![vector[0] - vector.get(1).unwrap_or(&0.0)];
    }
    vector.truncate(dimensions);
    let length =
        vector.iter().map(|&value| f64::from(value) * f64::from(value)).sum::<f64>().sqrt();
    let length = length.max(f64::MIN_POSITIVE);
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    vector
}
