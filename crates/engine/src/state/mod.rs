//! What the model remembers of a sequence.
//!
//! A pass writes beyond the sequence's end, and changes nothing until [`SequenceState::commit`]:
//! it can be run again, or abandoned. Going back is not always possible, since a layer may have
//! forgotten what it would need. So [`SequenceState::rewind`] says where it landed, and the caller
//! feeds the rest again.

mod kv;
mod recurrent;
mod snapshot;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use trefoil_model::ModelSpec;

use self::kv::{KvCache, KvLayout};
pub(crate) use self::recurrent::{LayerMemory, QUEUE_LEN, Queue};
use self::recurrent::{Recurrent, RecurrentLayout};
pub(crate) use self::snapshot::MAGIC as SNAPSHOT_MAGIC;
use crate::types::Result;

/// The most positions, besides its end, that a sequence stays able to return to.
const MAX_REWIND_POINTS: usize = 3;

/// Where a model's layers keep their parts of any [`SequenceState`].
pub(crate) struct StateLayout {
    kv: Arc<KvLayout>,
    recurrent: Arc<RecurrentLayout>,
}

impl StateLayout {
    /// `batch` is the most tokens in one pass.
    pub(crate) fn new(spec: &ModelSpec, batch: usize) -> Self {
        let kv = Arc::new(KvLayout::new(spec, batch));
        Self { kv, recurrent: Arc::new(RecurrentLayout::new(spec)) }
    }

    /// For texts that are pooled: each is one pass, which is never committed.
    pub(crate) fn for_one_pass(spec: &ModelSpec) -> Self {
        let kv = Arc::new(KvLayout::for_one_pass(spec));
        Self { kv, recurrent: Arc::new(RecurrentLayout::new(spec)) }
    }

    /// The most memory that a state takes on its way to `len` tokens.
    pub(crate) fn bytes_for(&self, len: usize) -> usize {
        // One for each rewind point, and one each for the start and the end of a pass.
        let memories = (MAX_REWIND_POINTS + 2) * self.recurrent.memory_bytes;
        self.kv.bytes_for(len, MAX_REWIND_POINTS).saturating_add(memories)
    }
}

/// The tokens that have been through the model, and what its layers keep of them.
///
/// A clone is cheap: it shares memory until one of the two writes to it.
#[derive(Clone)]
pub(crate) struct SequenceState {
    ids: Vec<u32>,
    /// The lengths that a rewind must be able to reach, ascending. Some may still lie ahead.
    rewind_points: Vec<usize>,
    pub(crate) kv: KvCache,
    pub(crate) recurrent: Recurrent,
}

impl SequenceState {
    pub(crate) fn new(layout: &StateLayout) -> Self {
        Self {
            ids: Vec::new(),
            rewind_points: Vec::new(),
            kv: KvCache::new(&layout.kv),
            recurrent: Recurrent::new(&layout.recurrent),
        }
    }

    /// The memory that it holds now, shared or not.
    pub(crate) fn bytes(&self) -> usize {
        self.kv.bytes() + self.recurrent.bytes()
    }

    pub(crate) fn ids(&self) -> &[u32] {
        &self.ids
    }

    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    /// The most tokens that the next pass may have, if no rewind point is to be lost in it.
    pub(crate) fn longest_pass(&self) -> usize {
        let ahead = self.rewind_points.iter().find(|&&point| point > self.len());
        let ahead = ahead.filter(|_| self.recurrent.is_used());
        ahead.map_or(usize::MAX, |point| point + QUEUE_LEN - self.len())
    }

    /// Makes room for a pass of `count` tokens.
    pub(crate) fn reserve(&mut self, count: usize) -> Result<()> {
        self.ids.reserve(count);
        let positions = self.len()..self.len() + count;
        self.kv.make_writable(positions.clone())?;
        self.recurrent.make_writable(positions, &self.rewind_points)
    }

    /// Keeps the first tokens of the latest pass, which are `accepted`, and discards the others:
    /// either all, or at most [`QUEUE_LEN`].
    pub(crate) fn commit(&mut self, accepted: &[u32]) {
        if !accepted.is_empty() {
            self.ids.extend_from_slice(accepted);
            self.recurrent.commit(self.len());
        }
        self.release();
    }

    fn release(&mut self) {
        self.kv.release(self.ids.len(), &self.rewind_points);
        self.recurrent.release(self.ids.len(), &self.rewind_points);
    }

    /// Asks that a rewind can land on `len` exactly. It is too late for one that lies behind.
    ///
    /// A recurrent memory serves every length in its queue, so it is kept for the few before `len`
    /// too. A later prompt often parts just there: at a question's first word, or before the
    /// `<think>` that ends a prompt of Qwen's, and that its template drops from the history.
    pub(crate) fn add_rewind_point(&mut self, len: usize) {
        let before = if self.recurrent.is_used() { QUEUE_LEN } else { 0 };
        let point = len.saturating_sub(before).max(self.len()).max(1);
        let Err(index) = self.rewind_points.binary_search(&point) else { return };
        if point > len {
            return;
        }
        self.rewind_points.insert(index, point);
        if self.rewind_points.len() > MAX_REWIND_POINTS {
            // The earliest stays: it is the likeliest to be shared, as a system prompt's end is.
            self.rewind_points.remove(if index == 1 { 2 } else { 1 });
        }
    }

    /// Asks for a way back to the last token of a prompt, which is computed again for its logits.
    pub(crate) fn add_prompt_end(&mut self, len: usize) {
        // A recurrent memory is kept at the end of a pass, and one ends with the prompt anyway.
        self.add_rewind_point(if self.recurrent.is_used() { len } else { len - 1 });
    }

    /// The greatest length, up to `len`, from which every layer can go on.
    fn resume_point(&self, len: usize) -> usize {
        match self.recurrent.resume_point(self.kv.resume_point(len)) {
            landed if landed == len => len,
            earlier => self.resume_point(earlier),
        }
    }

    /// Goes back to `len` tokens, or to the nearest length below that it can. Returns that length.
    #[must_use = "the tokens from there to `len` must be fed again"]
    pub(crate) fn rewind(&mut self, len: usize) -> usize {
        let landed = self.resume_point(len.min(self.len()));
        self.ids.truncate(landed);
        self.rewind_points.retain(|&point| point <= landed);
        self.release();
        landed
    }

    /// How many of `ids` a copy of this state would not have to compute again.
    pub(crate) fn usable_prefix(&self, ids: &[u32]) -> usize {
        self.resume_point(common_prefix(&self.ids, ids))
    }

    /// Whether this state is a later turn of the conversation in `other`: it has all of that, or
    /// its prompt with another reply, as when the template drops the thoughts.
    pub(crate) fn continues(&self, other: &Self) -> bool {
        let has_prompt = |end: &usize| {
            self.rewind_points.last() > Some(end) && self.usable_prefix(&other.ids) >= *end
        };
        self.ids.starts_with(&other.ids) || other.rewind_points.last().is_some_and(has_prompt)
    }

    /// Whether this state can return to the end and the rewind points of `other`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let reached = other.rewind_points.iter().copied().filter(|&len| len < other.len());
        self.ids.starts_with(&other.ids)
            && reached.chain([other.len()]).all(|len| self.resume_point(len) == len)
    }
}

/// How many tokens two sequences share, from their start.
pub(crate) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
