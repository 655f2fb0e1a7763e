//! A model's sizes, as users and receipts see them.

use serde::{Deserialize, Serialize};
use trefoil_load::Config;

/// The numbers that decide how much work a token is.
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
    pub(crate) fn of(config: &Config) -> Self {
        let Config { layers, width, ffn_width, heads, kv_heads, head_size, vocabulary, .. } =
            *config;
        Self { layers, width, ffn_width, heads, kv_heads, head_size, vocabulary }
    }
}
