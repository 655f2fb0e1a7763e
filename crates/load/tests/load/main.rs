//! Loads the fixtures as they are, and with one thing changed.

mod bad_folders;
mod bad_gguf;
mod experts;
mod families;
mod fixtures;
mod folders;
mod gguf;
mod outlines;
mod pooling;
mod qwen35;
mod repairs;
mod rope;
mod rotation;
mod support;
mod tokens;
#[cfg(unix)]
mod unreadable;
