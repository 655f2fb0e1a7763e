//! How well a model predicts a text, as `llama-perplexity` measures it.

use crate::api::Model;
use crate::sample::logprobs::log_sum_exp;
use crate::types::{Error, Result};

/// A shorter chunk has no prediction to score.
const MIN_CONTEXT: usize = 3;

/// How well a model predicts a text.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Perplexity {
    /// e to the mean of the negative log-probabilities. Lower is better.
    pub value: f64,
    /// The predictions that were scored.
    pub tokens: usize,
    /// The chunks that have been scored.
    pub chunks_done: usize,
    /// The chunks in the text.
    pub chunks: usize,
}

/// Cuts the text into chunks of `context` tokens, drops the remainder, starts each with BOS if the
/// model wants one, and scores the second half of each. `progress` sees the figure after each chunk.
pub fn perplexity(
    model: &Model,
    text: &str,
    context: usize,
    mut progress: impl FnMut(Perplexity),
) -> Result<Perplexity> {
    if context < MIN_CONTEXT {
        return Err(Error::invalid(
            "context",
            format!("must be at least {MIN_CONTEXT}, not {context}"),
        ));
    }
    if context > model.context() {
        return Err(Error::invalid(
            "context",
            format!("must be at most {}, not {context}", model.context()),
        ));
    }
    let mut ids: Vec<_> = model.bos().into_iter().chain(model.tokenize(text)?).collect();
    let mut result =
        Perplexity { value: 0.0, tokens: 0, chunks_done: 0, chunks: ids.len() / context };
    if result.chunks == 0 {
        return Err(Error::invalid(
            "the text",
            format!("fills only {} of the {context} tokens of one context", ids.len()),
        ));
    }
    let mut surprise = 0.0;
    for chunk in ids.chunks_exact_mut(context) {
        chunk[0] = model.bos().unwrap_or(chunk[0]);
        model.sequence().append(&chunk[..context - 1], context / 2, |position, logits| {
            surprise += log_sum_exp(logits) - f64::from(logits[chunk[position + 1] as usize]);
            result.tokens += 1;
        })?;
        result.value = libm::exp(surprise / result.tokens as f64);
        result.chunks_done += 1;
        progress(result);
    }
    Ok(result)
}
