//! What a model computes, layer by layer.

use trefoil_kernels::{Activation, InputFormat};

use crate::delta_net::DeltaNet;
use crate::hadamard::Hadamard;
use crate::rope::Rope;
use crate::tensors::{Dim, Role, Scope, TENSORS, TensorSpec};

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
    /// The rotation of activations that some of its matrices were trained for.
    pub hadamard: Option<Hadamard>,
    /// The layers. At least one has attention.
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
    /// A recurrent layer, whose memory does not grow.
    DeltaNet(DeltaNet),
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
    /// Whether a gate follows each head's query. Its sigmoid multiplies the head's result.
    pub is_gated: bool,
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

    /// The values from one head's query to the next one's.
    pub fn query_stride(&self) -> usize {
        if self.is_gated { 2 * self.head_size } else { self.head_size }
    }

    /// The values in one token's queries, with any gates.
    pub fn query_width(&self) -> usize {
        self.heads.saturating_mul(self.query_stride())
    }

    /// The values in one token's queries, keys and values together.
    pub fn qkv_width(&self) -> usize {
        self.query_width() + 2 * self.kv_heads * self.head_size
    }

    /// The earliest position that the token at `position` sees.
    pub fn first_visible(&self, position: usize) -> usize {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window))
    }
}

impl LayerSpec {
    /// Its rows of [`TENSORS`].
    pub fn tensors(&self) -> impl Iterator<Item = &'static TensorSpec> {
        TENSORS.iter().filter(|tensor| match tensor.scope {
            Scope::EveryLayer => true,
            Scope::Extra => self.extra_norms.contains(&tensor.role),
            Scope::Attention => self.attention().is_some(),
            Scope::DeltaNet => self.delta_net().is_some(),
        })
    }

    /// The tensors with these roles, if it has them all.
    pub fn tensors_for(&self, roles: &[Role]) -> Option<Vec<&'static TensorSpec>> {
        roles.iter().map(|&role| self.tensors().find(|tensor| tensor.role == role)).collect()
    }

    /// Its mixer, if that is attention.
    pub fn attention(&self) -> Option<&Attention> {
        if let Mixer::Attention(attention) = &self.mixer { Some(attention) } else { None }
    }

    /// Its mixer, if that is a DeltaNet.
    pub fn delta_net(&self) -> Option<&DeltaNet> {
        if let Mixer::DeltaNet(net) = &self.mixer { Some(net) } else { None }
    }
}

impl ModelSpec {
    /// The length of one side of a tensor in `layer`. One too large to hold matches no tensor.
    pub fn size(&self, layer: &LayerSpec, dim: Dim) -> usize {
        let Ffn::Gated(ffn) = layer.ffn;
        match (dim, layer.mixer) {
            (Dim::Width, _) => self.width,
            (Dim::Ffn, _) => ffn.width,
            (Dim::Queries, Mixer::Attention(it)) => it.query_width(),
            (Dim::Keys, Mixer::Attention(it)) => it.kv_heads.saturating_mul(it.head_size),
            (Dim::Heads, Mixer::Attention(it)) => it.heads.saturating_mul(it.head_size),
            (Dim::HeadSize, Mixer::Attention(it)) => it.head_size,
            (Dim::Channels, Mixer::DeltaNet(it)) => it.channels(),
            (Dim::Values, Mixer::DeltaNet(it)) => it.value_width(),
            (Dim::ValueHeads, Mixer::DeltaNet(it)) => it.value_heads,
            (Dim::StateSize, Mixer::DeltaNet(it)) => it.head_size,
            (Dim::Taps, Mixer::DeltaNet(it)) => it.taps,
            _ => unreachable!("a layer has only its own mixer's tensors"),
        }
    }

    /// The attention of each layer that has it.
    pub fn attentions(&self) -> impl Iterator<Item = &Attention> {
        self.layers.iter().filter_map(LayerSpec::attention)
    }

    pub(crate) fn attentions_mut(&mut self) -> impl Iterator<Item = &mut Attention> {
        self.layers.iter_mut().filter_map(|layer| match &mut layer.mixer {
            Mixer::Attention(attention) => Some(attention),
            Mixer::DeltaNet(_) => None,
        })
    }

    /// The first attention and the first feed-forward network, whose sizes stand for the model's
    /// where only one set is stated.
    pub fn first_parts(&self) -> (&Attention, &GatedFfn) {
        let Ffn::Gated(ffn) = &self.layers[0].ffn;
        (self.attentions().next().expect("a model has attention"), ffn)
    }

    /// The rotation of the head's input, if it has one.
    pub fn head_rotation(&self) -> Option<&Hadamard> {
        self.hadamard.as_ref().filter(|hadamard| hadamard.rotates_head())
    }
}
