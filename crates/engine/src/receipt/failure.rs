//! How a check ends early.

use std::fmt;

use serde::Serialize;

use crate::types::Error;

/// A rule that a receipt breaks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The rule's name, as `docs/receipts.md` lists it.
    pub rule: &'static str,
    /// What was found, and what was expected.
    pub message: String,
}

impl Failure {
    /// For `map_err`: the error's message, under this rule.
    pub(super) fn of<E: ToString>(rule: &'static str) -> impl Fn(E) -> Self {
        move |error| Self { rule, message: error.to_string() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule, self.message)
    }
}

/// Breaks `rule` with the formatted message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $rule:literal, $($message:tt)+) => {
        if !$condition {
            return Err(Failure { rule: $rule, message: format!($($message)+) }.into());
        }
    };
}
pub(super) use require;

/// Why a check ended early.
pub(super) enum Stop {
    Broken(Failure),
    Skipped(String),
    Error(Error),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Broken(failure)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}
