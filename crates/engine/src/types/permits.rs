//! A bound on how many threads do some work at once, for which one waits only while it is wanted.

use std::time::Duration;

use flume::{Receiver, Sender};

use crate::types::{Error, FinishReason, Result};

/// How often a thread that waits looks whether its request is still wanted.
pub(crate) const POLL: Duration = Duration::from_millis(10);

/// Says why a request should end now, if it should.
pub(crate) type Interruption<'a> = &'a dyn Fn() -> Option<FinishReason>;

/// A channel that holds a message for each permit that is out.
pub(crate) struct Permits {
    taken: Sender<()>,
    returned: Receiver<()>,
}

pub(crate) struct Permit(Receiver<()>);

impl Permits {
    pub(crate) fn new(count: usize) -> Self {
        let (taken, returned) = flume::bounded(count);
        Self { taken, returned }
    }

    pub(crate) fn take(&self, interruption: Interruption) -> Result<Permit> {
        loop {
            if let Some(reason) = interruption() {
                return Err(Error::Interrupted(reason));
            }
            if self.taken.send_timeout((), POLL).is_ok() {
                return Ok(Permit(self.returned.clone()));
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let _ = self.0.try_recv();
    }
}
