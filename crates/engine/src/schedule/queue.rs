//! The callers' side of a scheduler: where jobs go in, and the load can be read.

use std::sync::{Arc, Mutex};

use super::job::Job;
use crate::exec::counts::OpCounts;
use crate::types::sync::lock;
use crate::types::{Error, Result, Stats};

/// What the scheduler publishes, and callers read.
#[derive(Default)]
pub(super) struct SharedStats {
    pub(super) stats: Stats,
    /// Requests that are submitted and not yet closed.
    pub(super) open: usize,
    pub(super) counts: OpCounts,
}

pub(crate) struct Queue {
    pub(super) jobs: flume::Sender<Job>,
    pub(super) shared: Arc<Mutex<SharedStats>>,
    /// The most requests that may be open, running or not.
    pub(super) capacity: usize,
}

impl Queue {
    pub(crate) fn submit(&self, job: Job) -> Result<()> {
        let mut shared = lock(&self.shared);
        if shared.open >= self.capacity {
            return Err(Error::Busy { waiting: shared.open - shared.stats.running });
        }
        self.jobs.send(job).map_err(|_| Error::Internal)?;
        shared.open += 1;
        Ok(())
    }

    pub(crate) fn stats(&self) -> Stats {
        let shared = lock(&self.shared);
        let tallies = shared.counts.kernels.iter();
        Stats {
            waiting: shared.open - shared.stats.running,
            kernel_calls: tallies.map(|tally| (tally.id.to_string(), tally.calls)).collect(),
            ..shared.stats.clone()
        }
    }
}
