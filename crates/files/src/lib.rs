//! The one way in which Trefoil touches users' files.
//!
//! - [`map()`] lends a model file's bytes without copying them. A [`Stamp`] tells when they have changed.
//! - [`read_text`] and [`read_clean_text`] read text, whichever editor saved it. [`Lines`] streams it.
//! - [`AtomicFile`] and [`write_atomic`] write a file whole or not at all.
//!
//! Every [`FileError`] names the path and the cause in one line.
//!
//! This crate is internal to Trefoil: only the `trefoil` crate promises a stable API.

#![deny(unsafe_code)]

mod atomic;
mod error;
mod lines;
mod map;
mod paths;
mod stamp;
mod text;

pub use atomic::{AtomicFile, write_atomic};
pub use bytes::Bytes;
pub use error::{DecodeError, FileError};
pub use lines::Lines;
pub use map::map;
pub use paths::{expand_home, same_file};
pub use stamp::Stamp;
pub use text::{clean_text, decode_text, read_clean_text, read_text};
