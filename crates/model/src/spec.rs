//! What a model computes, layer by layer.

use trefoil_kernels::{Activation, InputFormat};

use crate::rope::Rope;
use crate::tensors::{Dim, Role, TENSORS, TensorSpec};

/// A model's shape and arithmetic.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelSpec {
    /// The architecture, by its GGUF name.
    pub architecture: &'static str,
    /// The width of the residual stream.
    pub width: usize,
    /// The longest sequence that the model was made for.
    pub context: usize,
    /// Added to the mean square in every norm.
    pub norm_epsilon: f32,
    /// Multiplies each token's embedding.
    pub embedding_scale: f32,
    /// Whether the hidden state's values are closer in size after the final norm's gains than
    /// before. In most families the gains make a few of them huge.
    /// Only the speed of the head's screen depends on this.
    pub final_gains_even_out: bool,
    /// How activations are rounded for projections of a block type, such as Q4_K or TQ2_0. It
    /// decides the bits, so it never changes for a family that has been released.
    pub block_input: InputFormat,
    /// The rotary position embeddings that layers choose from. Full attention has the first.
    pub ropes: Vec<Rope>,
    /// The layers: at least one.
    pub layers: Vec<LayerSpec>,
}

/// One layer: `x += mixer(norm(x))`, then `x += ffn(norm(x))`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerSpec {
    /// What carries information between tokens.
    pub mixer: Mixer,
    /// What works on each token alone.
    pub ffn: Ffn,
    /// The norms that it has besides `AttentionNorm` and `FfnNorm`.
    pub extra_norms: &'static [Role],
}

/// The half of a layer that carries information between tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mixer {
    /// Causal, grouped-query attention.
    Attention(Attention),
}

/// The half of a layer that works on each token alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ffn {
    /// `down(activation(gate(x)) × up(x))`.
    Gated(GatedFfn),
}

/// One layer's attention.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// Query heads: a multiple of `kv_heads`.
    pub heads: usize,
    /// Key and value heads.
    pub kv_heads: usize,
    /// The values in a head: an even number.
    pub head_size: usize,
    /// A token sees this many positions, its own included. Without a window, it sees all before it.
    pub window: Option<usize>,
    /// An index into [`ModelSpec::ropes`].
    pub rope: usize,
    /// Multiplies each query-key product before the softmax.
    pub score_scale: f32,
}

/// One layer's gated feed-forward network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GatedFfn {
    /// The values between `up` and `down`.
    pub width: usize,
    /// The gate's function.
    pub activation: Activation,
}

impl Attention {
    /// The usual `score_scale`, for heads of `size` values.
    pub fn scale_for(size: f32) -> f32 {
        1.0 / size.sqrt()
    }

    /// The values in one token's queries, keys and values together.
    pub fn qkv_width(&self) -> usize {
        (self.heads + 2 * self.kv_heads) * self.head_size
    }

    /// The earliest position that the token at `position` sees.
    pub fn first_visible(&self, position: usize) -> usize {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window))
    }
}

impl LayerSpec {
    /// Its rows of [`TENSORS`].
    pub fn tensors(&self) -> impl Iterator<Item = &'static TensorSpec> {
        TENSORS.iter().filter(|tensor| !tensor.is_extra || self.extra_norms.contains(&tensor.role))
    }
}

impl ModelSpec {
    /// The length of one side of a tensor in `layer`. One too large to hold matches no tensor.
    pub fn size(&self, layer: &LayerSpec, dim: Dim) -> usize {
        let Mixer::Attention(attention) = layer.mixer;
        let Ffn::Gated(ffn) = layer.ffn;
        match dim {
            Dim::Width => self.width,
            Dim::Queries => attention.heads.saturating_mul(attention.head_size),
            Dim::Keys => attention.kv_heads.saturating_mul(attention.head_size),
            Dim::HeadSize => attention.head_size,
            Dim::Ffn => ffn.width,
        }
    }

    /// Each layer's attention.
    pub fn attentions(&self) -> impl Iterator<Item = &Attention> {
        self.layers.iter().map(|LayerSpec { mixer: Mixer::Attention(attention), .. }| attention)
    }

    pub(crate) fn attentions_mut(&mut self) -> impl Iterator<Item = &mut Attention> {
        self.layers.iter_mut().map(|LayerSpec { mixer: Mixer::Attention(attention), .. }| attention)
    }

    /// The first layer's parts, whose sizes stand for the model's where only one set is stated.
    pub fn first_layer(&self) -> (&Attention, &GatedFfn) {
        let LayerSpec { mixer: Mixer::Attention(attention), ffn: Ffn::Gated(ffn), .. } =
            &self.layers[0];
        (attention, ffn)
    }
}
