//! The groups of flags that commands share, and the parsers of their values.

mod model;
mod parse;
mod reply;
mod sampling;
mod values;

pub(crate) use self::model::{LoadFlags, ModelFlag, RunFlags};
pub(crate) use self::parse::parse;
pub(crate) use self::reply::{Change, ReplyFlags};
pub(crate) use self::values::{Format, Switch, count, path, positive, target, up_to};
