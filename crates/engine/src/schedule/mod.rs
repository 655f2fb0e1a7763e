//! Replies: a request becomes a job, and the model's scheduler runs jobs together.

mod draft;
mod job;
mod prefix;
mod record;
mod scheduler;

pub(crate) use self::job::Job;
pub(crate) use self::scheduler::Scheduler;
