//! The block and table-lookup layouts, against independent values and against each other.

mod blocks;
mod support;
