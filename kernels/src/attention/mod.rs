//! Attention over one page of an f16 cache.
//!
//! A page holds [`PAGE`] positions of one KV head. Each page yields a *partial*: its own softmax
//! maximum and sum, and its weighted values. Partials are merged in page order. Pages sit at fixed
//! positions, so the result does not depend on the batch or on which thread took which page.
//!
//! Lanes hold independent outputs (positions for scores, dimensions for values), so every sum but
//! the softmax's is one sequential chain.

mod merge;
mod page;
mod partial;

pub use merge::finish;
pub(crate) use merge::merge;
pub(crate) use page::store;
pub use page::{Halves, HeadSize, PAGE};
pub(crate) use partial::attend;
pub use partial::{Attend, MAX_TILE_TOKENS, QUERIES_PER_CALL, Query};
