//! Ending a reply early.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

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

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Relaxed)
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        *lock(&self.0.deadline)
    }
}
