//! A model's weights, the same whichever format they came from.

use bytes::Bytes;
use trefoil_kernels::Matrix;

/// A matrix that shares its file's mapping, unless it had to be repacked.
pub type Weight = Matrix<Bytes>;

/// A projection.
#[derive(Clone, Debug)]
pub struct Linear<W = Weight> {
    /// One row for each output.
    pub weight: W,
    /// Added to the outputs.
    pub bias: Option<Vec<f32>>,
}

/// One transformer block. A norm is its gains.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names are those of the papers")]
pub struct Layer<W = Weight> {
    pub attention_norm: Vec<f32>,
    pub query: Linear<W>,
    pub key: Linear<W>,
    pub value: Linear<W>,
    /// Qwen3's norm of each query head, before RoPE.
    pub query_norm: Option<Vec<f32>>,
    /// Qwen3's norm of each key head, before RoPE.
    pub key_norm: Option<Vec<f32>>,
    /// BitNet's norm before the output projection.
    pub attention_sub_norm: Option<Vec<f32>>,
    pub output: Linear<W>,
    pub ffn_norm: Vec<f32>,
    pub gate: Linear<W>,
    pub up: Linear<W>,
    /// BitNet's norm before the down projection.
    pub ffn_sub_norm: Option<Vec<f32>>,
    pub down: Linear<W>,
}

impl<W> Layer<W> {
    /// The seven projections, in the order in which they run.
    pub fn projections(&self) -> [&Linear<W>; 7] {
        [&self.query, &self.key, &self.value, &self.output, &self.gate, &self.up, &self.down]
    }
}

/// Every weight of a model, with shapes that agree with its [`crate::Config`].
#[derive(Clone, Debug)]
pub struct Weights<W = Weight> {
    /// One row for each token.
    pub embedding: W,
    /// The blocks.
    pub layers: Vec<Layer<W>>,
    /// The gains of the last norm.
    pub final_norm: Vec<f32>,
    /// One row for each token. A tied head shares the embedding's bytes.
    pub head: W,
}
