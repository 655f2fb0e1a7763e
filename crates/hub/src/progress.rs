//! Telling the caller what goes on, and waiting between attempts.

use std::ops::ControlFlow;
use std::thread;
use std::time::{Duration, Instant};

use trefoil_load::LoadError;

use crate::HubError;

/// The longest that a wait goes without a call to the callback.
pub(crate) const TICK: Duration = Duration::from_millis(50);
const MAX_RETRIES: u32 = 4;
/// If the hub asks for a longer wait, the user is told instead.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// What is going on. The current state is repeated every 50 ms while the network is silent, so
/// that the callback can always cancel promptly. A cached model reports nothing.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the variants explain their fields")]
pub enum Progress<'a> {
    /// Asking the hub which files there are.
    Listing,
    /// Reading a GGUF file's header, to learn whether the model can run.
    Checking { file: &'a str },
    /// The model cannot run, and its download goes on. See [`crate::Unsupported::Warn`].
    Unsupported { cause: &'a LoadError },
    /// `done` of the file's `total` bytes are on disk. The count runs quickly through what an
    /// earlier run left, and starts again if the server cannot resume.
    Downloading { file: &'a str, done: u64, total: u64 },
    /// `done` of a cached file's `total` bytes have been hashed.
    Verifying { file: &'a str, done: u64, total: u64 },
    /// A cached file is not what the hub lists, and is about to be replaced.
    Damaged { file: &'a str },
    /// Another process is downloading this file.
    Waiting { file: &'a str },
    /// The next attempt comes after `left`.
    Retrying { cause: &'a HubError, left: Duration },
    /// The hub could not confirm that a model which another program cached is complete. It looks
    /// complete, and is used.
    UsingCache { cause: &'a HubError },
}

/// The user's callback.
pub(crate) struct Reporter<'a>(pub &'a mut dyn FnMut(Progress<'_>) -> ControlFlow<()>);

impl Reporter<'_> {
    pub(crate) fn report(&mut self, progress: Progress<'_>) -> Result<(), HubError> {
        (self.0)(progress).continue_value().ok_or(HubError::Cancelled)
    }
}

/// Counts failures in a row.
pub(crate) struct Retries {
    first_delay: Duration,
    used: u32,
}

impl Retries {
    pub(crate) fn new(first_delay: Duration) -> Self {
        Self { first_delay, used: 0 }
    }

    pub(crate) fn none() -> Self {
        Self { first_delay: Duration::ZERO, used: MAX_RETRIES }
    }

    /// Waits for the next attempt, or gives `cause` back if there is to be none.
    pub(crate) fn wait(&mut self, cause: HubError, to: &mut Reporter<'_>) -> Result<(), HubError> {
        let asked = match cause {
            HubError::Status { retry_after: Some(asked), .. } => asked,
            _ => Duration::ZERO,
        };
        if !cause.may_pass() || self.used == MAX_RETRIES || asked > MAX_RETRY_AFTER {
            return Err(cause);
        }
        let start = Instant::now();
        let wait = asked.max(self.first_delay * (1 << self.used));
        self.used += 1;
        loop {
            let left = wait.saturating_sub(start.elapsed());
            to.report(Progress::Retrying { cause: &cause, left })?;
            if left.is_zero() {
                return Ok(());
            }
            thread::sleep(left.min(TICK));
        }
    }
}
