//! Taking turns with an executor, among one model's callers or among models.

use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};

use super::Executor;
use crate::types::sync::lock;

/// The executors that models may share, each with its count of threads.
static SHARED: Mutex<Vec<(usize, Weak<Turns>)>> = Mutex::new(Vec::new());

/// An executor that serves its callers in turn.
pub(crate) struct Turns {
    executor: Mutex<Executor>,
    /// Held while waiting for `executor`, so that a busy caller cannot starve another.
    turnstile: Mutex<()>,
}

impl Turns {
    pub(crate) fn new(executor: Executor) -> Arc<Self> {
        Arc::new(Self { executor: Mutex::new(executor), turnstile: Mutex::new(()) })
    }

    /// The shared executor that has as many threads as this one, which it becomes if there is none.
    pub(crate) fn shared(executor: Executor) -> Arc<Self> {
        let threads = executor.pool.threads();
        let mut shared = lock(&SHARED);
        let alike = shared.iter().find(|(count, _)| *count == threads);
        alike.and_then(|(_, turns)| turns.upgrade()).unwrap_or_else(|| {
            let turns = Self::new(executor);
            shared.retain(|(count, _)| *count != threads);
            shared.push((threads, Arc::downgrade(&turns)));
            turns
        })
    }

    /// Waits for a turn.
    pub(crate) fn take(&self) -> MutexGuard<'_, Executor> {
        let _next = lock(&self.turnstile);
        lock(&self.executor)
    }

    /// Whether somebody has a turn, or waits for one.
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self.turnstile.try_lock(), Err(TryLockError::WouldBlock))
            || matches!(self.executor.try_lock(), Err(TryLockError::WouldBlock))
    }
}
