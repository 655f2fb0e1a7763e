//! The limits on a template's values, and the error that stops a template.

use std::borrow::Cow;

use minijinja::{Error, ErrorKind};

/// The largest value that a template may make, and its longest output.
pub(super) const MAX_VALUE_BYTES: usize = 32 << 20;
/// The deepest that lists and maps may nest.
pub(super) const MAX_DEPTH: usize = 128;

/// An error that stops the template with this message.
pub(super) fn refusal(why: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why)
}
