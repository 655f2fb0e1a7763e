//! The reader and the writer, against the fixtures and against files spelled out byte by byte.

mod clashes;
mod damage;
mod reading;
mod refusals;
mod split;
mod support;
mod writing;
