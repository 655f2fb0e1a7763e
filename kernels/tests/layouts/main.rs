//! The block and table-lookup layouts, against independent values and against each other.

mod blocks;
#[path = "../support/mod.rs"]
mod common;
mod gguf;
mod packing;
mod support;
mod tl;
