//! The block and table-lookup layouts, against independent values and against each other.

mod blocks;
#[allow(unused_imports, reason = "only a part of what the test binaries share is used here")]
#[path = "../support/mod.rs"]
mod common;
mod gguf;
mod packing;
mod support;
mod tl;
