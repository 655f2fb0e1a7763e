//! The callers' side of a scheduler: where jobs go in, and the load can be read.

use std::sync::{Arc, Mutex};

use super::job::Job;
use super::pooler::PoolingJob;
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

/// A job of either kind.
pub(crate) enum Arrival {
    Reply(Box<Job>),
    Pooling(Box<PoolingJob>),
}

impl From<Job> for Arrival {
    fn from(job: Job) -> Self {
        Self::Reply(Box::new(job))
    }
}

impl From<PoolingJob> for Arrival {
    fn from(job: PoolingJob) -> Self {
        Self::Pooling(Box::new(job))
    }
}

pub(crate) struct Queue {
    pub(super) jobs: flume::Sender<Arrival>,
    pub(super) shared: Arc<Mutex<SharedStats>>,
    /// The most requests that may be open, running or not.
    pub(super) capacity: usize,
}

impl Queue {
    pub(crate) fn submit(&self, job: impl Into<Arrival>) -> Result<()> {
        let mut shared = lock(&self.shared);
        if shared.open >= self.capacity {
            return Err(Error::Busy { waiting: shared.open - shared.stats.running });
        }
        self.jobs.send(job.into()).map_err(|_| Error::Internal)?;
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
