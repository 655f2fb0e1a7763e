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
const MAX_REWIND_POINTS: usize = 3;

/// The tokens that have been through the model, and what its layers keep of them.
///
/// A clone is cheap: it shares memory until one of the two writes to it.
#[derive(Clone)]
pub(crate) struct SequenceState {
    ids: Vec<u32>,
    /// The lengths that a rewind must be able to reach, ascending. Some may still lie ahead.
    rewind_points: Vec<usize>,
    pub(crate) kv: KvCache,
}

impl SequenceState {
    pub(crate) fn new(layout: &Arc<KvLayout>) -> Self {
        Self { ids: Vec::new(), rewind_points: Vec::new(), kv: KvCache::new(layout) }
    }

    /// The most memory that a state takes on its way to `len` tokens.
    pub(crate) fn bytes_for(layout: &KvLayout, len: usize) -> usize {
        layout.bytes_for(len, MAX_REWIND_POINTS)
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
        self.kv.release(self.ids.len(), &self.rewind_points);
    }

    /// Asks that a rewind can land on `len` exactly. It is too late for one that lies behind.
    pub(crate) fn add_rewind_point(&mut self, len: usize) {
        let Err(index) = self.rewind_points.binary_search(&len) else { return };
        self.rewind_points.insert(index, len);
        if self.rewind_points.len() > MAX_REWIND_POINTS {
            // The earliest stays: it is the likeliest to be shared, as a system prompt's end is.
            self.rewind_points.remove(if index == 1 { 2 } else { 1 });
        }
    }

    /// Goes back to `len` tokens, or to the nearest length below that it can. Returns that length.
    #[must_use = "the tokens from there to `len` must be fed again"]
    pub(crate) fn rewind(&mut self, len: usize) -> usize {
        let landed = self.kv.resume_point(len.min(self.len()));
        self.ids.truncate(landed);
        self.rewind_points.retain(|&point| point <= landed);
        self.kv.release(landed, &self.rewind_points);
        landed
    }

    /// How many of `ids` a copy of this state would not have to compute again.
    pub(crate) fn usable_prefix(&self, ids: &[u32]) -> usize {
        self.kv.resume_point(common_prefix(&self.ids, ids))
    }

    /// Whether this state can return to the end and the rewind points of `other`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let reached = other.rewind_points.iter().copied().filter(|&len| len < other.len());
        self.ids.starts_with(&other.ids)
            && reached.chain([other.len()]).all(|len| self.kv.resume_point(len) == len)
    }
}

/// How many tokens two sequences share, from their start.
pub(crate) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
