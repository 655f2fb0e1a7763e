//! What a model computes, layer by layer.

use std::ops::RangeInclusive;

use trefoil_kernels::Activation;

use crate::delta_net::DeltaNet;
use crate::experts::{Experts, Routing, SharedFfn};
use crate::hadamard::Hadamard;
use crate::pooling::Pooling;
use crate::rope::Rope;
use crate::tensors::{Dim, Role, Scope, TENSORS, TensorSpec};

/// A model's shape and arithmetic.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelSpec {
    /// The architecture, by its GGUF name.
    pub architecture: &'static str,
    /// Whether it has a head, and so writes text.
    pub generates: bool,
    /// How it sums a text up, if it is an embedder or a reranker.
    pub pooling: Option<Pooling>,
    /// The width of the residual stream.
    pub width: usize,
    /// The longest sequence that the model was made for.
    pub context: usize,
    /// Added to the mean square in every norm.
    pub norm_epsilon: f32,
    /// Multiplies each token's embedding.
    pub embedding_scale: f32,
    /// Multiplies the result of each half of a layer, as it joins the residual stream.
    pub residual_scale: f32,
    /// Divides the logits.
    pub logit_divisor: f32,
    /// With a cap c, each logit x becomes c·tanh(x/c).
    pub logit_cap: Option<f32>,
    /// Whether the hidden state's values are closer in size after the final norm's gains than
    /// before. In most families the gains make a few of them huge.
    /// Only the speed of the head's screen depends on this.
    pub final_gains_even_out: bool,
    /// The rotary position embeddings that layers choose from. Full attention has the first.
    pub ropes: Vec<Rope>,
    /// The rotation of activations that some of its matrices were trained for.
    pub hadamard: Option<Hadamard>,
    /// The layers. At least one has attention.
    pub layers: Vec<LayerSpec>,
}

/// One layer: `x += mixer(norm(x))`, then `x += ffn(norm(x))`. In BERT, the norms follow the sums.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerSpec {
    /// What carries information between tokens.
    pub mixer: Mixer,
    /// What works on each token alone.
    pub ffn: Ffn,
    /// The norms and other floats that it has, of those that a layer can do without.
    pub extras: &'static [Role],
    /// The width of the token's embedding for this layer alone, which Gemma 4 mixes in last.
    pub own_embedding: Option<usize>,
}

/// The half of a layer that carries information between tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mixer {
    /// Grouped-query attention.
    Attention(Attention),
    /// A recurrent layer, whose memory does not grow.
    DeltaNet(DeltaNet),
    /// LFM2's `c × convolve(b × x)`, which sees only the latest few tokens.
    ShortConv {
        /// Those tokens, the current one included.
        taps: usize,
    },
}

/// The half of a layer that works on each token alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ffn {
    /// `down(activation(gate(x)) × up(x))`.
    Gated(DenseFfn),
    /// `down(activation(up(x)))`.
    Plain(DenseFfn),
    /// A weighted sum of a few such networks, which each token chooses from many.
    Experts(Experts),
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
    /// Whether a token sees no later one.
    pub is_causal: bool,
    /// A token sees this many positions, its own included, in each direction that it may look.
    pub window: Option<usize>,
    /// An index into [`ModelSpec::ropes`]. Some layers have no RoPE.
    pub rope: Option<usize>,
    /// Multiplies each query-key product before the softmax.
    pub score_scale: f32,
    /// Whether a gate follows each head's query. Its sigmoid multiplies the head's result.
    pub is_gated: bool,
    /// Whether each value head is normed, without gains.
    pub norms_values: bool,
    /// The earlier layer whose keys and values it reads, if it has none of its own.
    pub kv_layer: Option<usize>,
    /// Lengthens the queries of late positions.
    pub temperature: Option<Temperature>,
}

/// Multiplies the query at position p by 1 + `scale` × ln(1 + ⌊p / `period`⌋).
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the formula explains the fields")]
pub struct Temperature {
    pub scale: f32,
    pub period: usize,
}

/// A feed-forward network.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DenseFfn {
    /// The values between `up` and `down`.
    pub width: usize,
    /// The function of the gate or, without one, of `up`.
    pub activation: Activation,
}

impl Attention {
    /// The usual `score_scale`, for heads of `size` values.
    pub(crate) fn scale_for(size: f32) -> f32 {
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

    /// The values in the keys that it makes of one token.
    pub fn key_width(&self) -> usize {
        if self.kv_layer.is_some() { 0 } else { self.kv_heads.saturating_mul(self.head_size) }
    }

    /// The values in one token's queries, keys and values together.
    pub fn qkv_width(&self) -> usize {
        self.query_width() + 2 * self.key_width()
    }

    /// The positions that the token at `position` sees, in a sequence of `len`.
    pub fn visible(&self, position: usize, len: usize) -> RangeInclusive<usize> {
        let reach = self.window.map_or(len, |window| window - 1);
        let last = if self.is_causal { position } else { (position + reach).min(len - 1) };
        position.saturating_sub(reach)..=last
    }
}

impl LayerSpec {
    /// Its rows of [`TENSORS`].
    pub fn tensors(&self) -> impl Iterator<Item = &'static TensorSpec> {
        let shared = self.experts().and_then(|experts| experts.shared);
        TENSORS.iter().filter(move |tensor| match tensor.scope {
            Scope::NormsFirst => !self.extras.contains(&Role::LayerOutputNorm),
            Scope::Extra => self.extras.contains(&tensor.role),
            Scope::Attention => self.attention().is_some(),
            Scope::OwnKeys => self.attention().is_some() && !self.shares_kv(),
            Scope::DeltaNet => self.delta_net().is_some(),
            Scope::ShortConv => matches!(self.mixer, Mixer::ShortConv { .. }),
            Scope::Dense => self.dense_ffn().is_some(),
            Scope::Gated => self.dense_ffn().is_some() && !matches!(self.ffn, Ffn::Plain(_)),
            Scope::Experts => self.experts().is_some(),
            Scope::Sigmoid => self.experts().is_some_and(|it| it.routing == Routing::Sigmoid),
            Scope::GatedShare => matches!(shared, Some(SharedFfn::Gated(_))),
            Scope::NormedShare => matches!(shared, Some(SharedFfn::Normed(_))),
            Scope::OwnEmbedding => self.own_embedding.is_some(),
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

    /// Whether it attends to another layer's keys and values, and so keeps nothing of a token.
    pub fn shares_kv(&self) -> bool {
        self.attention().is_some_and(|attention| attention.kv_layer.is_some())
    }

    /// Its experts, if it has any.
    pub fn experts(&self) -> Option<&Experts> {
        if let Ffn::Experts(experts) = &self.ffn { Some(experts) } else { None }
    }

    /// The feed-forward network that every token goes through, if there is one.
    fn dense_ffn(&self) -> Option<&DenseFfn> {
        match &self.ffn {
            Ffn::Gated(ffn) | Ffn::Plain(ffn) => Some(ffn),
            Ffn::Experts(experts) => experts.shared.as_ref().map(SharedFfn::ffn),
        }
    }

    /// That network, or else the one of each expert.
    pub fn main_ffn(&self) -> &DenseFfn {
        match &self.ffn {
            Ffn::Gated(ffn) | Ffn::Plain(ffn) => ffn,
            Ffn::Experts(experts) => self.dense_ffn().unwrap_or(&experts.each),
        }
    }
}

impl ModelSpec {
    /// The length of one side of a tensor in `layer`. One too large to hold matches no tensor.
    pub fn size(&self, layer: &LayerSpec, dim: Dim) -> usize {
        match (dim, layer.mixer) {
            (Dim::One, _) => 1,
            (Dim::Width, _) => self.width,
            (Dim::ThreeWidths, _) => 3 * self.width,
            (Dim::Ffn, _) => layer.main_ffn().width,
            (Dim::ExpertCount, _) => layer.experts().map_or(0, |experts| experts.count),
            (Dim::ExpertFfn, _) => layer.experts().map_or(0, |experts| experts.each.width),
            (Dim::OwnWidth, _) => layer.own_embedding.unwrap_or(0),
            (Dim::Queries, Mixer::Attention(it)) => it.query_width(),
            (Dim::Keys, Mixer::Attention(it)) => it.key_width(),
            (Dim::QueryHeads, Mixer::Attention(it)) => it.heads,
            (Dim::Heads, Mixer::Attention(it)) => it.heads.saturating_mul(it.head_size),
            (Dim::HeadSize, Mixer::Attention(it)) => it.head_size,
            (Dim::Channels, Mixer::DeltaNet(it)) => it.channels(),
            (Dim::Values, Mixer::DeltaNet(it)) => it.value_width(),
            (Dim::ValueHeads, Mixer::DeltaNet(it)) => it.value_heads,
            (Dim::StateSize, Mixer::DeltaNet(it)) => it.head_size,
            (Dim::Taps, Mixer::DeltaNet(it)) => it.taps,
            (Dim::Taps, Mixer::ShortConv { taps }) => taps,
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
            _ => None,
        })
    }

    /// The first attention and the first feed-forward network, whose sizes stand for the model's
    /// where only one set is stated.
    pub fn first_parts(&self) -> (&Attention, &DenseFfn) {
        (self.attentions().next().expect("a model has attention"), self.layers[0].main_ffn())
    }

    /// Whether no token sees a later one.
    pub fn is_causal(&self) -> bool {
        self.attentions().all(|attention| attention.is_causal)
    }

    /// The last layer that keeps anything of a token. Beyond that, only logits need computing.
    pub fn last_keeping_layer(&self) -> usize {
        self.layers.iter().rposition(|layer| !layer.shares_kv()).unwrap_or(0)
    }

    /// The values in a token's embeddings for single layers, together.
    pub fn own_embeddings_width(&self) -> usize {
        self.layers.iter().filter_map(|layer| layer.own_embedding).sum()
    }

    /// Gives the flagged layers a window.
    pub(crate) fn slide(&mut self, flags: &[bool], window: usize, rope: usize) {
        for (attention, _) in self.attentions_mut().zip(flags).filter(|&(_, &slides)| slides) {
            attention.window = Some(window);
            attention.rope = Some(rope);
        }
    }

    /// The rotation of the head's input, if it has one.
    pub fn head_rotation(&self) -> Option<&Hadamard> {
        self.hadamard.as_ref().filter(|hadamard| hadamard.rotates_head())
    }
}
