//! A model's sizes, as users and receipts see them.

use serde::{Deserialize, Serialize};
use trefoil_model::{Attention, ModelSpec};

/// A model's sizes. Where its layers differ, these are of the first that has the part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Shape {
    /// The transformer's blocks.
    pub layers: usize,
    /// The values in a token's hidden state.
    pub width: usize,
    /// The values inside a feed-forward block.
    pub ffn_width: usize,
    /// The query heads.
    pub heads: usize,
    /// The key and value heads.
    pub kv_heads: usize,
    /// The values in a head.
    pub head_size: usize,
    /// The rows of the embedding, which may be more than the tokenizer's tokens.
    pub vocabulary: usize,
}

impl Shape {
    pub(crate) fn of(spec: &ModelSpec, vocabulary: usize) -> Self {
        let (&Attention { heads, kv_heads, head_size, .. }, ffn) = spec.first_parts();
        let layers = spec.layers.len();
        Self {
            layers,
            width: spec.width,
            ffn_width: ffn.width,
            heads,
            kv_heads,
            head_size,
            vocabulary,
        }
    }
}
