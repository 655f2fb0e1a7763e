//! The keys that all families share, in each format. A family builds on these readers and writer.

pub(crate) mod config;
pub(crate) mod gguf;
mod hadamard;
pub(crate) mod pattern;
pub(crate) mod plain;
pub(crate) mod sizes;
pub(crate) mod write;
