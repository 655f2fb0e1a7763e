//! A request becomes a job, and the model's scheduler runs jobs together.

mod draft;
mod job;
mod ledger;
mod pooler;
mod prefix;
mod prepared;
mod queue;
mod receipt;
mod record;
mod room;
mod scheduler;
#[cfg(test)]
mod tests;
mod text_stream;
mod thread;

pub(crate) use self::job::Job;
pub(crate) use self::pooler::{Outputs, PoolingJob};
pub(crate) use self::prepared::Prepared;
pub(crate) use self::text_stream::TextStream;
pub(crate) use self::thread::SchedulerThread;
