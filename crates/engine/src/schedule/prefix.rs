//! The states of finished requests, kept for later prompts that start the same way.

use std::collections::VecDeque;

use crate::state::SequenceState;

/// Bounds the search, and the memory of a model whose budget is large.
const MAX_ENTRIES: usize = 32;

/// The least recently used comes first.
#[derive(Default)]
pub(super) struct PrefixCache(VecDeque<SequenceState>);

impl PrefixCache {
    pub(super) fn iter(&self) -> impl Iterator<Item = &SequenceState> + Clone {
        self.0.iter()
    }

    /// Marks as used the entry that can supply the most of `ids`.
    pub(super) fn touch(&mut self, ids: &[u32]) {
        let best = (0..self.0.len()).max_by_key(|&index| self.0[index].usable_prefix(ids));
        let entry = best.and_then(|index| self.0.remove(index));
        self.0.extend(entry);
    }

    pub(super) fn insert(&mut self, state: SequenceState) {
        if self.0.iter().any(|entry| entry.covers(&state)) {
            return;
        }
        // A conversation keeps only its latest turn, or it would crowd out the others.
        self.0.retain(|entry| !state.continues(entry));
        self.0.push_back(state);
        if self.0.len() > MAX_ENTRIES {
            self.0.pop_front();
        }
    }

    /// An upper bound: a page that entries share counts once for each.
    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(SequenceState::bytes).sum()
    }

    /// Says whether there was one.
    pub(super) fn drop_oldest(&mut self) -> bool {
        self.0.pop_front().is_some()
    }

    pub(super) fn shrink_to(&mut self, bytes: usize) {
        while self.bytes() > bytes {
            self.drop_oldest();
        }
    }
}
