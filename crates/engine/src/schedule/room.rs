//! How running jobs share the memory for caches, when each may yet grow to a whole context.
//!
//! A job is granted room a page at a time, and only if all can still finish one after another, the
//! oldest first: the banker's algorithm. One that is refused sits passes out until another ends.

use trefoil_kernels::SMALL_BATCH_TOKENS;
use trefoil_kernels::attention::PAGE;

use super::job::Job;
use crate::loaded::LoadedModel;

impl Job {
    /// The length that it asks room for.
    pub(super) fn wanted_len(&self) -> usize {
        self.max_len.min(self.ids.len() + PAGE)
    }

    /// Whether it has room for another step, with any drafts.
    pub(super) fn has_room(&self) -> bool {
        self.granted_len >= self.max_len.min(self.ids.len() + SMALL_BATCH_TOKENS)
    }
}

/// Whether `job` may have the room that it wants, beside the jobs that came before and after it.
pub(super) fn may_grow(loaded: &LoadedModel, older: &[Job], job: &Job, younger: &[Job]) -> bool {
    let granted = younger.iter().map(|job| job.granted_len).chain([job.wanted_len()]);
    let mut held = granted.map(|len| loaded.state_bytes(len)).fold(0, usize::saturating_add);
    older.iter().rev().all(|job| {
        let can_finish =
            loaded.state_bytes(job.max_len).saturating_add(held) <= loaded.budget.caches;
        held = held.saturating_add(loaded.state_bytes(job.granted_len));
        can_finish
    })
}
