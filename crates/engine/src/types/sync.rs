//! Two small additions to `std::sync`.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::types::Result;

/// Locks state that stays valid even if a holder panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As `OnceLock`'s unstable method, but threads that arrive together may each call `make`.
pub(crate) fn get_or_try_init<T>(
    cell: &OnceLock<T>,
    make: impl FnOnce() -> Result<T>,
) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}
