//! A sequence's part in a batch, and how a long run of tokens is cut into batches.

use std::ops::Range;

use crate::exec::counts::OpCounts;
use crate::state::SequenceState;

/// The most rows of logits that are held at once. Each is half a megabyte for a large vocabulary.
pub(crate) const MAX_LOGIT_ROWS: usize = 96;

/// One sequence's part in a pass.
pub(crate) struct BatchEntry {
    pub(crate) state: SequenceState,
    /// The tokens to compute next. With none, the entry sits the pass out.
    pub(crate) tokens: Vec<u32>,
    /// How many of the last of those want logits.
    pub(crate) logit_rows: usize,
    /// Whether the first token wants them instead, as pooling may.
    pub(crate) wants_first: bool,
    /// Where the document starts, in a query and a document for BERT.
    pub(crate) second_segment: Option<usize>,
    /// Whether bounds from the head's screen may stand in for those logits.
    pub(crate) may_screen: bool,
    /// The entry's share of the latest pass.
    pub(crate) counts: OpCounts,
}

impl BatchEntry {
    pub(crate) fn new(state: SequenceState) -> Self {
        Self {
            state,
            tokens: Vec::new(),
            logit_rows: 0,
            wants_first: false,
            second_segment: None,
            may_screen: false,
            counts: OpCounts::default(),
        }
    }

    /// Sets what the next pass computes.
    pub(crate) fn plan(&mut self, tokens: &[u32], logit_rows: usize) {
        self.tokens.clear();
        self.tokens.extend_from_slice(tokens);
        self.logit_rows = logit_rows;
    }

    /// Makes the first `accepted` tokens of a finished pass part of the sequence. Until then, the
    /// pass can simply be run again.
    pub(crate) fn commit(&mut self, accepted: usize) {
        self.state.commit(&self.tokens[..accepted]);
        self.counts.passes += u64::from(!self.tokens.is_empty());
        self.counts.rows += self.tokens.len() as u64;
    }

    pub(crate) fn commit_all(&mut self) {
        self.commit(self.tokens.len());
    }
}

/// Where each entry's logit rows start, among those of the pass.
pub(crate) fn first_logit_rows(entries: &[BatchEntry]) -> Vec<usize> {
    let firsts = entries
        .iter()
        .scan(0, |next, entry| Some(std::mem::replace(next, *next + entry.logit_rows)));
    firsts.collect()
}

/// Cuts `len` tokens into passes of at most `batch`. With each comes its count of logit rows: the
/// tokens from `first_logit_row` on.
pub(crate) fn batches(
    len: usize,
    first_logit_row: usize,
    batch: usize,
) -> impl Iterator<Item = (Range<usize>, usize)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next;
        let first = first_logit_row.max(start);
        next = len.min(start.saturating_add(batch)).min(first.saturating_add(MAX_LOGIT_ROWS));
        (start < next).then_some((start..next, next.saturating_sub(first)))
    })
}
