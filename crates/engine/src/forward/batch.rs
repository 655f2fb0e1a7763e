//! A sequence as a pass sees it, and how many tokens are cut into passes.

use std::ops::Range;

use crate::exec::counts::OpCounts;
use crate::state::SequenceState;

/// The most rows of logits that are held at once. Each is half a megabyte for a large vocabulary.
const MAX_SCORED_ROWS: usize = 96;

/// One sequence's part in a pass.
pub(crate) struct BatchEntry {
    pub(crate) state: SequenceState,
    /// The tokens to compute next. With none, the entry sits the pass out.
    pub(crate) tokens: Vec<u32>,
    /// How many of the last of those want logits.
    pub(crate) logit_rows: usize,
    /// The entry's share of the latest pass.
    pub(crate) counts: OpCounts,
}

impl BatchEntry {
    pub(crate) fn new(cache: SequenceState) -> Self {
        Self { state: cache, tokens: Vec::new(), logit_rows: 0, counts: OpCounts::default() }
    }

    /// Sets what the next pass computes.
    pub(crate) fn plan(&mut self, feed: &[u32], wanted: usize) {
        self.tokens.clear();
        self.tokens.extend_from_slice(feed);
        self.logit_rows = wanted;
    }

    /// Makes a finished pass part of the cache. Until then, the pass can simply be run again.
    pub(crate) fn commit(&mut self) {
        self.state.commit(&self.tokens);
        self.counts.passes += u64::from(!self.tokens.is_empty());
        self.counts.rows += self.tokens.len() as u64;
    }
}

/// Cuts `len` tokens into passes, each with how many of its last rows are at or after `first`.
pub(crate) fn batches(
    len: usize,
    first: usize,
    batch: usize,
) -> impl Iterator<Item = (Range<usize>, usize)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let end =
            len.min(start + batch.min(len)).min(first.max(start).saturating_add(MAX_SCORED_ROWS));
        let span = std::mem::replace(&mut start, end)..end;
        let wanted = end.saturating_sub(first.max(span.start));
        (!span.is_empty()).then_some((span, wanted))
    })
}
