//! The block and table-lookup layouts, against independent values and against each other.

mod blocks;
mod gguf;
mod groups;
mod packing;
mod products;
#[path = "../support/mod.rs"]
mod support;
mod tl;
