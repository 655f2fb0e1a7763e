//! The thread that steps a model's scheduler.

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::queue::{Queue, SharedStats};
use super::scheduler::Scheduler;
use crate::loaded::LoadedModel;
use crate::types::sync::lock;
use crate::types::{Error, Result};

/// A running scheduler.
pub(crate) struct SchedulerThread {
    /// Comes first, since it is by dropping this that the thread is told to end.
    pub(crate) queue: Queue,
    _join: JoinIfIdle,
}

impl SchedulerThread {
    pub(crate) fn start(loaded: Arc<LoadedModel>) -> Result<Self> {
        let (mut scheduler, queue) = Scheduler::new(loaded);
        let thread = thread::Builder::new().name("trefoil-0".to_owned()).spawn(move || {
            while scheduler.wait_for_work() {
                scheduler.step();
            }
        });
        let thread = Some(thread.map_err(Error::System)?);
        Ok(Self { _join: JoinIfIdle { thread, shared: Arc::clone(&queue.shared) }, queue })
    }
}

/// An idle thread is waited for, so that the model's memory is free once its last handle is
/// dropped. A busy one finishes the replies that are still being read, and frees the model then.
struct JoinIfIdle {
    thread: Option<JoinHandle<()>>,
    shared: Arc<Mutex<SharedStats>>,
}

impl Drop for JoinIfIdle {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take().filter(|_| lock(&self.shared).open == 0) {
            let _ = thread.join();
        }
    }
}
