//! The numbers that define a transformer. Architectures differ only by these and by which
//! optional weights they have.

use trefoil_kernels::Activation;

use crate::Rope;

/// A model's shape and arithmetic.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The architecture, by its GGUF name.
    pub architecture: String,
    /// The number of blocks.
    pub layers: usize,
    /// The width of the residual stream.
    pub width: usize,
    /// The width inside a feed-forward block.
    pub ffn_width: usize,
    /// Query heads: a multiple of `kv_heads`.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// The values in a head: an even number.
    pub head_size: usize,
    /// The rows of the embedding and of the head.
    pub vocabulary: usize,
    /// The longest sequence that the model was made for.
    pub context: usize,
    /// Added to the mean square in every norm.
    pub norm_epsilon: f32,
    /// The feed-forward gate's function.
    pub activation: Activation,
    /// The rotary position embedding.
    pub rope: Rope,
}
