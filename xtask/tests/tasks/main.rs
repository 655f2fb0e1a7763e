//! The tasks, run as a user runs them.

mod benchmark;
mod crossval;
mod passing_on;
mod support;
