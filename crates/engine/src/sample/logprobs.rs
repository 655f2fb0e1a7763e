//! From logits to log-probabilities.

use super::select::best_of;
use crate::types::Logprobs;

impl Logprobs {
    pub(crate) fn new(logits: &[f32], id: u32, count: usize) -> Self {
        let total = log_sum_exp(logits);
        let mut best = Vec::new();
        best_of(logits, count, |_| true, &mut best);
        let logprob = |logit| (f64::from(logit) - total) as f32;
        Self {
            id,
            logprob: logprob(logits[id as usize]),
            top: best.iter().map(|top| (top.id, logprob(top.logit))).collect(),
        }
    }
}

/// ln Σ eˣ, which turns logits into log-probabilities.
pub(crate) fn log_sum_exp(logits: &[f32]) -> f64 {
    let max = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let sum: f64 = logits.iter().map(|logit| f64::from(libm::expf(logit - max))).sum();
    f64::from(max) + libm::log(sum)
}
