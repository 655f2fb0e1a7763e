//! The errors that call for an exit status of their own.

use std::fmt;

use anyhow::Error;

/// An error whose exit status is not 1.
#[derive(Debug)]
pub(crate) enum Ending {
    /// A flag or an environment variable is wrong.
    Usage(String),
    /// The reader closed our output, as `| head` does.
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
