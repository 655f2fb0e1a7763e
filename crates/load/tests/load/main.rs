//! Loads the fixtures as they are, and with one thing changed.

mod bad_folders;
mod bad_gguf;
mod families;
mod fixtures;
mod folders;
mod gguf;
mod repairs;
mod rope;
mod support;
#[cfg(unix)]
mod unreadable;
