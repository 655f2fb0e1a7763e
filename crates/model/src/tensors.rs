//! The one table of tensors: each one's part in a layer, its shape, and its name in each format.

/// What each format calls a module. A tensor's name adds `.weight` or `.bias`.
#[derive(Clone, Copy, Debug)]
pub struct Names {
    /// Its name in GGUF.
    pub gguf: &'static str,
    /// Its usual name in safetensors, then any others.
    pub safetensors: &'static [&'static str],
}

/// One row for each token.
pub const EMBEDDING: Names = Names { gguf: "token_embd", safetensors: &["model.embed_tokens"] };
/// The norm after the last layer.
pub const FINAL_NORM: Names = Names { gguf: "output_norm", safetensors: &["model.norm"] };
/// One row for each token, unless the model ties it to the embedding.
pub const HEAD: Names = Names { gguf: "output", safetensors: &["lm_head"] };
/// Precedes a layer's number, which precedes the names in [`TENSORS`].
pub const BLOCK: Names = Names { gguf: "blk", safetensors: &["model.layers"] };
/// The tensor in which GGUF keeps [`crate::RopeScaling::Divisors`].
pub const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// A tensor's part in a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Norms attention's input.
    AttentionNorm,
    /// Projects the queries.
    Query,
    /// Projects the keys.
    Key,
    /// Projects the values.
    Value,
    /// Norms each query head, before RoPE.
    QueryNorm,
    /// Norms each key head, before RoPE.
    KeyNorm,
    /// Norms the input of `Output`.
    AttentionSubNorm,
    /// Projects the heads' results back to the model's width.
    Output,
    /// Norms the result of `Output`, before it joins the residual stream.
    PostAttentionNorm,
    /// Norms the feed-forward network's input.
    FfnNorm,
    /// Projects the values that go through the activation.
    Gate,
    /// Projects the values that those multiply.
    Up,
    /// Norms the input of `Down`.
    FfnSubNorm,
    /// Projects back to the model's width.
    Down,
    /// Norms the result of `Down`, before it joins the residual stream.
    PostFfnNorm,
}

/// One side of a tensor. [`crate::ModelSpec::size`] gives its length.
#[derive(Clone, Copy, Debug)]
pub enum Dim {
    /// The residual stream.
    Width,
    /// All query heads.
    Queries,
    /// All key heads, or all value heads.
    Keys,
    /// One attention head.
    HeadSize,
    /// The inside of the feed-forward network.
    Ffn,
}

/// What a tensor is, with its shape.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// The gains of an RMS norm.
    Norm(Dim),
    /// A matrix, which may have a bias.
    Projection {
        /// Its outputs.
        rows: Dim,
        /// Its inputs.
        cols: Dim,
    },
}

/// A row of [`TENSORS`].
#[derive(Clone, Copy, Debug)]
pub struct TensorSpec {
    /// Its part in the layer.
    pub role: Role,
    /// Its names within a layer.
    pub names: Names,
    /// What it is.
    pub kind: Kind,
    /// Whether a layer has it only if [`crate::LayerSpec::extra_norms`] says so.
    pub(crate) is_extra: bool,
}

type Aliases = &'static [&'static str];

const fn norm(role: Role, gguf: &'static str, safetensors: Aliases, len: Dim) -> TensorSpec {
    TensorSpec { role, names: Names { gguf, safetensors }, kind: Kind::Norm(len), is_extra: false }
}

const fn extra(role: Role, gguf: &'static str, safetensors: Aliases, len: Dim) -> TensorSpec {
    TensorSpec { is_extra: true, ..norm(role, gguf, safetensors, len) }
}

const fn matrix(
    role: Role,
    gguf: &'static str,
    safetensors: Aliases,
    [rows, cols]: [Dim; 2],
) -> TensorSpec {
    let kind = Kind::Projection { rows, cols };
    TensorSpec { role, names: Names { gguf, safetensors }, kind, is_extra: false }
}

/// Every tensor that a layer can have, in the order in which `convert` writes them.
#[rustfmt::skip]
pub const TENSORS: &[TensorSpec] = {
    use {Dim::*, Role::*};
    &[
        norm(AttentionNorm,      "attn_norm",           &["input_layernorm"],            Width),
        extra(QueryNorm,         "attn_q_norm",         &["self_attn.q_norm"],       HeadSize),
        extra(KeyNorm,           "attn_k_norm",         &["self_attn.k_norm"],       HeadSize),
        extra(AttentionSubNorm,  "attn_sub_norm",       &["self_attn.attn_sub_norm",
                                                          "self_attn.inner_attn_ln"],    Queries),
        extra(PostAttentionNorm, "post_attention_norm", &["post_attention_layernorm"],   Width),
        norm(FfnNorm,            "ffn_norm",            &["post_attention_layernorm"],   Width),
        extra(FfnSubNorm,        "ffn_sub_norm",        &["mlp.ffn_sub_norm",
                                                          "mlp.ffn_layernorm"],          Ffn),
        extra(PostFfnNorm,       "post_ffw_norm",       &["post_feedforward_layernorm"], Width),
        matrix(Query,            "attn_q",              &["self_attn.q_proj"],  [Queries, Width]),
        matrix(Key,              "attn_k",              &["self_attn.k_proj"],  [Keys, Width]),
        matrix(Value,            "attn_v",              &["self_attn.v_proj"],  [Keys, Width]),
        matrix(Output,           "attn_output",         &["self_attn.o_proj"],  [Width, Queries]),
        matrix(Gate,             "ffn_gate",            &["mlp.gate_proj"],     [Ffn, Width]),
        matrix(Up,               "ffn_up",              &["mlp.up_proj"],       [Ffn, Width]),
        matrix(Down,             "ffn_down",            &["mlp.down_proj"],     [Width, Ffn]),
    ]
};

impl Role {
    /// Whether it runs before the layer's keys and values are stored, and so for every token.
    pub fn is_qkv(self) -> bool {
        matches!(self, Self::Query | Self::Key | Self::Value)
    }

    /// Whether RoPE turns its outputs, so that their order depends on the pairing.
    pub fn is_rotated(self) -> bool {
        matches!(self, Self::Query | Self::Key | Self::QueryNorm | Self::KeyNorm)
    }
}

/// Whether a model has a tensor, according to its keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    /// It is an error if the tensor is missing.
    Required,
    /// The tensor is used if it is there.
    Optional,
    /// It is an error if the tensor is there.
    Absent,
}

impl Presence {
    pub(crate) fn declared(present: bool) -> Self {
        if present { Self::Required } else { Self::Absent }
    }
}

/// What a model's keys say of the tensors that its spec leaves open.
#[derive(Clone, Copy, Debug)]
pub struct OptionalTensors {
    pub(crate) qkv_bias: Presence,
    pub(crate) output_bias: Presence,
    pub(crate) ffn_bias: Presence,
    /// Without one of its own, the head is the embedding.
    pub head: Presence,
}

impl OptionalTensors {
    /// Whether the projection with this role has a bias.
    pub fn bias(&self, role: Role) -> Presence {
        match role {
            _ if role.is_qkv() => self.qkv_bias,
            Role::Output => self.output_bias,
            _ => self.ffn_bias,
        }
    }
}
