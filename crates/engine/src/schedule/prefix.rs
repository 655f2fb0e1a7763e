//! The caches of finished requests, kept for later prompts that start the same way.

use std::collections::VecDeque;

use crate::state::SequenceState;

/// Bounds the search, and the memory of a model whose budget is large.
const MAX_ENTRIES: usize = 32;

/// The least recently used comes first.
#[derive(Default)]
pub(super) struct Prefixes(VecDeque<SequenceState>);

impl Prefixes {
    /// The entry that has the most in common with `ids`.
    pub(super) fn closest(&mut self, ids: &[u32]) -> Option<&SequenceState> {
        let (index, _) =
            self.0.iter().enumerate().max_by_key(|(_, entry)| entry.common_prefix(ids))?;
        let entry = self.0.remove(index)?;
        self.0.push_back(entry);
        self.0.back()
    }

    pub(super) fn insert(&mut self, cache: SequenceState) {
        if self.0.iter().any(|entry| entry.ids().starts_with(cache.ids())) {
            return;
        }
        self.0.retain(|entry| !cache.ids().starts_with(entry.ids()));
        self.0.push_back(cache);
        if self.0.len() > MAX_ENTRIES {
            self.0.pop_front();
        }
    }

    /// An upper bound: a page that entries share counts once for each.
    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(SequenceState::bytes).sum()
    }

    pub(super) fn shrink_to(&mut self, bytes: usize) {
        while self.bytes() > bytes {
            self.0.pop_front();
        }
    }
}
