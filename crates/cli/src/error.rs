//! The errors that call for an exit status of their own.

use std::fmt;

use anyhow::Error;

/// A way to end other than by a plain failure.
#[derive(Debug)]
pub(crate) enum Ending {
    /// A flag or an environment variable is wrong.
    Usage(String),
    /// The reader of our output has had enough.
    OutputClosed,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Usage(message) => message,
            Self::OutputClosed => "the output was closed",
        })
    }
}

impl std::error::Error for Ending {}

/// An error in how the command was called.
pub(crate) fn usage(message: impl Into<String>) -> Error {
    Ending::Usage(message.into()).into()
}
