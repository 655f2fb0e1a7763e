//! Where a pass's time goes. A clock reading costs a few nanoseconds, so this is always on.

use std::time::{Duration, Instant};

/// A kind of phase.
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Embed,
    Normalize,
    Project,
    StoreKv,
    Attend,
    Recur,
    Head,
    Pick,
}

const NAMES: [&str; 8] = [
    "embedding",
    "norms and quantizing",
    "projections",
    "RoPE and cache writes",
    "attention",
    "recurrence",
    "head",
    "rescoring and picking",
];

/// Time by stage.
pub(crate) struct Profile {
    spent: [Duration; NAMES.len()],
    mark: Instant,
}

impl Profile {
    pub(crate) fn new() -> Self {
        Self { spent: Default::default(), mark: Instant::now() }
    }

    /// Starts the clock, charging nobody for the time since it last ran.
    pub(crate) fn start(&mut self) {
        self.mark = Instant::now();
    }

    /// Charges the time since the last call to `stage`.
    pub(crate) fn charge(&mut self, stage: Stage) {
        let now = Instant::now();
        self.spent[stage as usize] += now - std::mem::replace(&mut self.mark, now);
    }

    /// Returns each stage's name and time, and starts again from zero.
    pub(crate) fn take(&mut self) -> Vec<(&'static str, Duration)> {
        NAMES.into_iter().zip(std::mem::take(&mut self.spent)).collect()
    }
}
