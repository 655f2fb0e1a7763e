//! A reply in progress.

use std::sync::{Arc, Mutex};

use crate::loaded::LoadedModel;
use crate::schedule::{Job, Prepared, SchedulerThread};
use crate::state::SequenceState;
use crate::types::{Canceller, Error, Event, Finish, Request, Result};

/// A reply in progress: an iterator that waits for each [`Event`]. Dropping it cancels the reply.
///
/// The model never waits for the reader, so a slow one delays no other request.
#[derive(Debug)]
#[must_use = "dropping a generation cancels it"]
pub struct Generation {
    /// `None` after the last event.
    events: Option<flume::Receiver<Result<Event>>>,
    canceller: Canceller,
}

impl Generation {
    /// `lent_state` is where a `Sequence` lends its state, and gets the grown one back.
    pub(crate) fn start(
        loaded: &LoadedModel,
        scheduler: &SchedulerThread,
        request: Request,
        lent_state: Option<Arc<Mutex<SequenceState>>>,
    ) -> Result<Self> {
        let canceller = request.canceller.clone();
        let (sender, events) = flume::unbounded();
        let prepared = Prepared::new(loaded, request, &|| false)?;
        scheduler.queue.submit(Job::new(loaded, prepared, sender, lent_state))?;
        Ok(Self { events: Some(events), canceller })
    }

    /// Ends this reply from another thread.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Only the pieces of text.
    pub fn text(self) -> impl Iterator<Item = Result<String>> {
        self.filter_map(|event| match event {
            Ok(Event::Text(text)) => Some(Ok(text)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        })
    }

    /// Waits for the whole reply.
    pub fn finish(self) -> Result<Finish> {
        match self.last().transpose()? {
            Some(Event::Finish(finish)) => Ok(*finish),
            _ => Err(Error::Internal),
        }
    }
}

impl Iterator for Generation {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        let event = self.events.as_ref()?.recv().unwrap_or(Err(Error::Internal));
        if matches!(event, Ok(Event::Finish(_)) | Err(_)) {
            self.events = None;
        }
        Some(event)
    }
}

/// Tokenizing and compiling a grammar can take a while, so they get a thread of their own.
#[cfg(feature = "async")]
pub(crate) fn streams(
    loaded: Arc<LoadedModel>,
    scheduler: Arc<SchedulerThread>,
    request: Request,
    choices: usize,
) -> Vec<flume::r#async::RecvStream<'static, Result<Event>>> {
    let (senders, events): (Vec<_>, Vec<_>) = (0..choices).map(|_| flume::unbounded()).unzip();
    let errors = senders.first().cloned();
    let spawned = std::thread::Builder::new().name("trefoil-prompt".to_owned()).spawn(move || {
        let start = || {
            let has_left = || senders.iter().all(flume::Sender::is_disconnected);
            let mut prepared = Prepared::new(&loaded, request, &has_left)?;
            for sender in &senders {
                let job = Job::new(&loaded, prepared.clone(), sender.clone(), None);
                if let Err(error) = scheduler.queue.submit(job) {
                    let _ = sender.send(Err(error));
                }
                let choice = &mut prepared.request.sampling.choice;
                *choice = choice.wrapping_add(1);
            }
            Ok(())
        };
        // Nobody joins this thread, so a panic would look like a stream that simply ended.
        let started = std::panic::catch_unwind(std::panic::AssertUnwindSafe(start));
        if let (Err(error), Some(first)) =
            (started.unwrap_or(Err(Error::Internal)), senders.first())
        {
            let _ = first.send(Err(error));
        }
    });
    if let (Err(error), Some(first)) = (spawned, errors) {
        let _ = first.send(Err(Error::System(error)));
    }
    events.into_iter().map(flume::Receiver::into_stream).collect()
}
