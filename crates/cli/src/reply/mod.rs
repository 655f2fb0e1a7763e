//! What `run`, `infer` and `chat` share: from flags to a request, and from its reply to the user.

mod opening;
mod prepare;
mod report;
mod settings;
mod view;

pub(crate) use self::opening::Opening;
pub(crate) use self::report::{as_json, limit_met, summary, write_receipt};
pub(crate) use self::settings::ReplySettings;
pub(crate) use self::view::ReplyView;
