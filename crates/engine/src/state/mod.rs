//! What the model remembers of a sequence.
//!
//! A pass writes beyond the sequence's end, and changes nothing until [`SequenceState::commit`]:
//! it can be run again, or abandoned. Going back is not always possible, since a layer may have
//! forgotten what it would need. So [`SequenceState::rewind`] says where it landed, and the caller
//! feeds the rest again.

mod kv;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use self::kv::{KvCache, KvLayout};
use crate::types::Result;

/// The most positions, besides its end, that a sequence stays able to return to.
const MAX_CHECKPOINTS: usize = 3;

/// The tokens that have been through the model, and what its layers keep of them.
///
/// A clone is cheap: it shares memory until one of the two writes to it.
#[derive(Clone)]
pub(crate) struct SequenceState {
    ids: Vec<u32>,
    /// The lengths that a rewind must be able to reach, ascending. Some may still lie ahead.
    checkpoints: Vec<usize>,
    pub(crate) kv: KvCache,
}

impl SequenceState {
    pub(crate) fn new(layout: &Arc<KvLayout>) -> Self {
        Self { ids: Vec::new(), checkpoints: Vec::new(), kv: KvCache::new(layout) }
    }

    /// The most memory that a state takes on its way to `len` tokens.
    pub(crate) fn bytes_for(layout: &KvLayout, len: usize) -> usize {
        layout.bytes_for(len, MAX_CHECKPOINTS)
    }

    /// The memory that it holds now, shared or not.
    pub(crate) fn bytes(&self) -> usize {
        self.kv.bytes()
    }

    pub(crate) fn ids(&self) -> &[u32] {
        &self.ids
    }

    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    /// Makes room for a pass of `count` tokens.
    pub(crate) fn reserve(&mut self, count: usize) -> Result<()> {
        self.ids.reserve(count);
        self.kv.make_writable(self.len()..self.len() + count)
    }

    /// Keeps the first tokens of the latest pass, which are `accepted`, and discards the others.
    pub(crate) fn commit(&mut self, accepted: &[u32]) {
        self.ids.extend_from_slice(accepted);
        self.kv.release(self.ids.len(), &self.checkpoints);
    }

    /// Asks that a rewind can land on `len` exactly, which must not lie behind.
    pub(crate) fn checkpoint(&mut self, len: usize) {
        debug_assert!(len >= self.len());
        self.checkpoints.retain(|&other| other < len);
        self.checkpoints.push(len);
        if self.checkpoints.len() > MAX_CHECKPOINTS {
            // The earliest is the likeliest to be shared, as the end of a system prompt is.
            self.checkpoints.remove(1);
        }
    }

    /// Goes back to `len` tokens, or to the nearest length below that it can. Returns that length.
    #[must_use = "the tokens from there to `len` must be fed again"]
    pub(crate) fn rewind(&mut self, len: usize) -> usize {
        let landed = self.kv.resume_point(len.min(self.len()));
        self.ids.truncate(landed);
        self.checkpoints.retain(|&checkpoint| checkpoint <= landed);
        self.kv.release(landed, &self.checkpoints);
        landed
    }

    /// How many of `ids`, from the start, this sequence has too.
    pub(crate) fn common_prefix(&self, ids: &[u32]) -> usize {
        self.ids.iter().zip(ids).take_while(|(a, b)| a == b).count()
    }

    /// How many of `ids` a copy of this state would not have to compute again.
    pub(crate) fn usable_prefix(&self, ids: &[u32]) -> usize {
        self.kv.resume_point(self.common_prefix(ids))
    }

    /// Whether this state can return to the end and the checkpoints of `other`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let reached = other.checkpoints.iter().copied().filter(|&len| len < other.len());
        self.ids.starts_with(&other.ids)
            && reached.chain([other.len()]).all(|len| self.kv.resume_point(len) == len)
    }
}
