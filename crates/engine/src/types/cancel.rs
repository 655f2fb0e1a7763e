//! Ending a reply early.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::types::FinishReason;
use crate::types::sync::lock;

/// Ends a reply from any thread, even in the middle of a long prompt.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<Signals>);

#[derive(Debug, Default)]
struct Signals {
    cancelled: AtomicBool,
    deadline: Mutex<Option<Instant>>,
}

impl Canceller {
    /// Ends the reply with [`crate::FinishReason::Cancelled`].
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    /// Ends the reply at `deadline`, with [`crate::FinishReason::Deadline`].
    pub fn cancel_at(&self, deadline: Instant) {
        *lock(&self.0.deadline) = Some(deadline);
    }

    /// Why a request should end now, if it should. It may have a `deadline` of its own.
    pub(crate) fn interruption(&self, deadline: Option<Instant>) -> Option<FinishReason> {
        if self.0.cancelled.load(Relaxed) {
            return Some(FinishReason::Cancelled);
        }
        let deadline = deadline.into_iter().chain(*lock(&self.0.deadline)).min()?;
        (Instant::now() >= deadline).then_some(FinishReason::Deadline)
    }
}
