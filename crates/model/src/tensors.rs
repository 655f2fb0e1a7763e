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
pub const EMBEDDING: Names =
    Names { gguf: "token_embd", safetensors: &["model.embed_tokens", "model.word_embeddings"] };
/// BERT adds a row of this for each position.
pub const POSITIONS: Names =
    Names { gguf: "position_embd", safetensors: &["embeddings.position_embeddings"] };
/// It adds this one's first row too, but the second in the document of a query and a document.
pub const TOKEN_TYPES: Names =
    Names { gguf: "token_types", safetensors: &["embeddings.token_type_embeddings"] };
/// The layer norm of that sum.
pub const EMBEDDING_NORM: Names =
    Names { gguf: "token_embd_norm", safetensors: &["embeddings.LayerNorm", "emb_ln"] };
/// One row for each token: its [`crate::LayerSpec::own_embedding`] for each layer.
pub const OWN_EMBEDDINGS: Names =
    Names { gguf: "per_layer_token_embd", safetensors: &["model.embed_tokens_per_layer"] };
/// Projects the main embedding to another such row.
pub const OWN_PROJECTION: Names =
    Names { gguf: "per_layer_model_proj", safetensors: &["model.per_layer_model_projection"] };
/// Norms each layer's part of that.
pub const OWN_NORM: Names =
    Names { gguf: "per_layer_proj_norm", safetensors: &["model.per_layer_projection_norm"] };
/// The norm after the last layer.
pub(crate) const FINAL_NORM: Names = Names { gguf: "output_norm", safetensors: &["model.norm"] };
/// One row for each token, unless the model ties it to the embedding.
pub const HEAD: Names = Names { gguf: "output", safetensors: &["lm_head"] };
/// Precedes a layer's number, which precedes the names in [`TENSORS`].
pub const BLOCK: Names = Names { gguf: "blk", safetensors: &["model.layers"] };
/// The tensor in which GGUF keeps [`crate::RopeScaling::Divisors`].
pub const ROPE_DIVISORS: &str = "rope_freqs.weight";
/// Those in which it keeps [`crate::LongRope`]'s short divisors, and its long ones.
pub const LONG_ROPE_DIVISORS: [&str; 2] = ["rope_factors_short.weight", "rope_factors_long.weight"];

/// A tensor's part in a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Norms the mixer's input.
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
    /// For each query head, a score that joins the softmax but has no value.
    Sinks,
    /// Norms the input of `Output`.
    AttentionSubNorm,
    /// Projects the heads' results back to the model's width.
    Output,
    /// Norms the result of `Output`, before it joins the residual stream.
    PostAttentionNorm,
    /// Norms the residual stream, once that result has joined it.
    AttentionOutputNorm,
    /// Projects a DeltaNet's queries, keys and values.
    DeltaQkv,
    /// Projects, for each value head, how strongly a token is written.
    Beta,
    /// Projects, for each value head, the time step by which its memory decays.
    Alpha,
    /// Projects the gate on a DeltaNet's result.
    DeltaGate,
    /// Mixes each of `DeltaQkv`'s outputs with those of the tokens just before.
    Convolution,
    /// Added to `Alpha`'s outputs.
    StepBias,
    /// The logarithm of each value head's decay in a time step of 1.
    DecayRate,
    /// Norms each value head's result.
    DeltaNorm,
    /// Projects the value heads' results back to the model's width.
    DeltaOutput,
    /// Projects a short convolution's b, c and x.
    ConvInput,
    /// Mixes each value of b × x with those of the tokens just before.
    ConvFilter,
    /// Projects the convolution's result.
    ConvOutput,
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
    /// Norms the residual stream, once that result has joined it.
    LayerOutputNorm,
    /// Norms the input of `Router`, whose scores are then divided by the root of the width.
    RouterNorm,
    /// Projects a score for each expert.
    Router,
    /// Added to the experts' sigmoids, to choose among them.
    ChoiceBias,
    /// Multiplies each expert's weight.
    ExpertScales,
    /// Norms the experts' input, where that differs from the shared network's.
    ExpertsNorm,
    /// Each expert's `Gate`.
    ExpertGate,
    /// Each expert's `Up`.
    ExpertUp,
    /// Each expert's `Down`.
    ExpertDown,
    /// Norms the sum of the experts' results.
    PostExpertsNorm,
    /// Projects the gate on the shared network's result.
    SharedGate,
    /// Norms that result.
    PostSharedNorm,
    /// Projects the gate on the layer's own embedding.
    OwnGate,
    /// Projects the gated embedding to the model's width.
    OwnOutput,
    /// Norms the result of `OwnOutput`, before it joins the residual stream.
    PostOwnNorm,
    /// Multiplies the whole residual stream, at the layer's end.
    LayerScale,
}

/// One side of a tensor. [`crate::ModelSpec::size`] gives its length.
#[derive(Clone, Copy, Debug)]
pub enum Dim {
    /// A single number.
    One,
    /// The residual stream.
    Width,
    /// Three times that.
    ThreeWidths,
    /// All query heads, with any gates.
    Queries,
    /// All key heads, or all value heads.
    Keys,
    /// The results of all attention heads.
    Heads,
    /// One attention head.
    HeadSize,
    /// One number for each query head.
    QueryHeads,
    /// A DeltaNet's queries, keys and values together.
    Channels,
    /// A DeltaNet's values.
    Values,
    /// One number for each of its value heads.
    ValueHeads,
    /// One of its heads.
    StateSize,
    /// The tokens that a convolution sees.
    Taps,
    /// The inside of the feed-forward network.
    Ffn,
    /// The inside of an expert.
    ExpertFfn,
    /// One number for each expert.
    ExpertCount,
    /// The layer's own embedding.
    OwnWidth,
}

/// What a tensor is, with its shape.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// The gains of an RMS norm.
    Norm(Dim),
    /// The gains of a layer norm, and its bias, which is kept among the vectors.
    LayerNorm(Dim),
    /// Other floats. Their names are whole, with no `.weight` to add.
    Vector(Dim),
    /// [`Dim::Taps`] floats for each channel. In memory, they are one row for each tap.
    Filter(Dim),
    /// A matrix, which may have a bias.
    Projection {
        /// Its outputs.
        rows: Dim,
        /// Its inputs.
        cols: Dim,
    },
    /// One of those for each expert. In safetensors, names follow [`crate::Family::experts_module`].
    Stack {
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
    pub(crate) scope: Scope,
}

/// The layers that have a tensor.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scope {
    /// Those that norm what goes into each half, as all but BERT's do.
    NormsFirst,
    /// Those whose [`crate::LayerSpec::extras`] say so.
    Extra,
    Attention,
    /// Those that attend to keys and values of their own.
    OwnKeys,
    DeltaNet,
    ShortConv,
    Dense,
    /// Those whose dense network has a gate.
    Gated,
    Experts,
    /// Those with [`crate::Routing::Sigmoid`].
    Sigmoid,
    GatedShare,
    NormedShare,
    OwnEmbedding,
}

const fn row(
    scope: Scope,
    role: Role,
    gguf: &'static str,
    safetensors: &'static [&'static str],
    kind: Kind,
) -> TensorSpec {
    TensorSpec { role, names: Names { gguf, safetensors }, kind, scope }
}

const fn matrix(rows: Dim, cols: Dim) -> Kind {
    Kind::Projection { rows, cols }
}

const fn stack(rows: Dim, cols: Dim) -> Kind {
    Kind::Stack { rows, cols }
}

/// Every tensor that a layer can have, in the order in which `convert` writes them.
#[rustfmt::skip]
pub const TENSORS: &[TensorSpec] = {
    use {Dim::*, Kind::*, Role::*, Scope::*};
    &[
        row(NormsFirst,   AttentionNorm,     "attn_norm",                 &["input_layernorm",
                                                                            "operator_norm"],                Norm(Width)),
        row(Extra,        QueryNorm,         "attn_q_norm",               &["self_attn.q_norm",
                                                                            "self_attn.q_layernorm"],        Norm(HeadSize)),
        row(Extra,        KeyNorm,           "attn_k_norm",               &["self_attn.k_norm",
                                                                            "self_attn.k_layernorm"],        Norm(HeadSize)),
        row(Extra,        AttentionSubNorm,  "attn_sub_norm",             &["self_attn.attn_sub_norm",
                                                                            "self_attn.inner_attn_ln"],      Norm(Heads)),
        row(Extra,        PostAttentionNorm, "post_attention_norm",       &["post_attention_layernorm"],     Norm(Width)),
        row(NormsFirst,   FfnNorm,           "ffn_norm",                  &["post_attention_layernorm",
                                                                            "ffn_norm"],                     Norm(Width)),
        row(Extra,        FfnSubNorm,        "ffn_sub_norm",              &["mlp.ffn_sub_norm",
                                                                            "mlp.ffn_layernorm"],            Norm(Ffn)),
        row(Extra,        PostFfnNorm,       "post_ffw_norm",             &["post_feedforward_layernorm"],   Norm(Width)),
        row(Extra,        AttentionOutputNorm, "attn_output_norm",        &["attention.output.LayerNorm",
                                                                            "norm1"],                        LayerNorm(Width)),
        row(Extra,        LayerOutputNorm,   "layer_output_norm",         &["output.LayerNorm",
                                                                            "norm2"],                        LayerNorm(Width)),
        row(Extra,        Sinks,             "attn_sinks.weight",         &["self_attn.sinks"],              Vector(QueryHeads)),
        row(Extra,        LayerScale,        "layer_output_scale.weight", &["layer_scalar"],                 Vector(One)),

        row(Attention,    Query,             "attn_q",                    &["self_attn.q_proj"],             matrix(Queries, Width)),
        row(OwnKeys,      Key,               "attn_k",                    &["self_attn.k_proj"],             matrix(Keys, Width)),
        row(OwnKeys,      Value,             "attn_v",                    &["self_attn.v_proj"],             matrix(Keys, Width)),
        row(Attention,    Output,            "attn_output",               &["self_attn.o_proj",
                                                                            "self_attn.out_proj"],           matrix(Width, Heads)),

        row(DeltaNet,     DeltaQkv,          "attn_qkv",                  &["linear_attn.in_proj_qkv"],      matrix(Channels, Width)),
        row(DeltaNet,     Beta,              "ssm_beta",                  &["linear_attn.in_proj_b"],        matrix(ValueHeads, Width)),
        row(DeltaNet,     Alpha,             "ssm_alpha",                 &["linear_attn.in_proj_a"],        matrix(ValueHeads, Width)),
        row(DeltaNet,     DeltaGate,         "attn_gate",                 &["linear_attn.in_proj_z"],        matrix(Values, Width)),
        row(DeltaNet,     Convolution,       "ssm_conv1d",                &["linear_attn.conv1d"],           Filter(Channels)),
        row(DeltaNet,     StepBias,          "ssm_dt.bias",               &["linear_attn.dt_bias"],          Vector(ValueHeads)),
        row(DeltaNet,     DecayRate,         "ssm_a",                     &["linear_attn.A_log"],            Vector(ValueHeads)),
        row(DeltaNet,     DeltaNorm,         "ssm_norm",                  &["linear_attn.norm"],             Norm(StateSize)),
        row(DeltaNet,     DeltaOutput,       "ssm_out",                   &["linear_attn.out_proj"],         matrix(Width, Values)),

        row(ShortConv,    ConvInput,         "shortconv.in_proj",         &["conv.in_proj"],                 matrix(ThreeWidths, Width)),
        row(ShortConv,    ConvFilter,        "shortconv.conv",            &["conv.conv"],                    Filter(Width)),
        row(ShortConv,    ConvOutput,        "shortconv.out_proj",        &["conv.out_proj"],                matrix(Width, Width)),

        row(Gated,        Gate,              "ffn_gate",                  &["mlp.gate_proj",
                                                                            "feed_forward.w1"],              matrix(Ffn, Width)),
        row(Dense,        Up,                "ffn_up",                    &["mlp.up_proj",
                                                                            "feed_forward.w3"],              matrix(Ffn, Width)),
        row(Dense,        Down,              "ffn_down",                  &["mlp.down_proj",
                                                                            "feed_forward.w2"],              matrix(Width, Ffn)),

        row(GatedShare,   SharedGate,        "ffn_gate_inp_shexp",        &["mlp.shared_expert_gate"],       matrix(One, Width)),
        row(NormedShare,  PostSharedNorm,    "post_ffw_norm_1",           &["post_feedforward_layernorm_1"], Norm(Width)),
        row(NormedShare,  ExpertsNorm,       "pre_ffw_norm_2",            &["pre_feedforward_layernorm_2"],  Norm(Width)),
        row(NormedShare,  PostExpertsNorm,   "post_ffw_norm_2",           &["post_feedforward_layernorm_2"], Norm(Width)),
        row(NormedShare,  RouterNorm,        "ffn_gate_inp.scale",        &["router.scale"],                 Vector(Width)),
        row(NormedShare,  ExpertScales,      "ffn_down_exps.scale",       &["router.per_expert_scale"],      Vector(ExpertCount)),
        row(Sigmoid,      ChoiceBias,        "exp_probs_b.bias",          &["feed_forward.expert_bias"],     Vector(ExpertCount)),
        row(Experts,      Router,            "ffn_gate_inp",              &["mlp.gate",
                                                                            "mlp.router",
                                                                            "router.proj",
                                                                            "feed_forward.gate"],            matrix(ExpertCount, Width)),
        row(Experts,      ExpertGate,        "ffn_gate_exps",             &["gate_proj",
                                                                            "w1"],                           stack(ExpertFfn, Width)),
        row(Experts,      ExpertUp,          "ffn_up_exps",               &["up_proj",
                                                                            "w3"],                           stack(ExpertFfn, Width)),
        row(Experts,      ExpertDown,        "ffn_down_exps",             &["down_proj",
                                                                            "w2"],                           stack(Width, ExpertFfn)),

        row(OwnEmbedding, OwnGate,           "inp_gate",                  &["per_layer_input_gate"],         matrix(OwnWidth, Width)),
        row(OwnEmbedding, OwnOutput,         "proj",                      &["per_layer_projection"],         matrix(Width, OwnWidth)),
        row(OwnEmbedding, PostOwnNorm,       "post_norm",                 &["post_per_layer_input_norm"],    Norm(Width)),
    ]
};

/// A tensor that holds the rows of several projections, one after another.
pub type Fused = (Names, &'static [Role]);

/// Those that any family's files may have.
pub const FUSED: [Fused; 3] = [
    (
        Names { gguf: "attn_qkv", safetensors: &["self_attn.qkv_proj", "attn.Wqkv"] },
        &[Role::Query, Role::Key, Role::Value],
    ),
    (Names { gguf: "attn_qkv_gate", safetensors: &[] }, &[Role::DeltaQkv, Role::DeltaGate]),
    (Names { gguf: "ssm_beta_alpha", safetensors: &[] }, &[Role::Beta, Role::Alpha]),
];

impl Role {
    /// Whether it projects the mixer's input. Later tokens need its result, so every token gets it.
    pub fn feeds_mixer(self) -> bool {
        use Role::*;
        matches!(self, Query | Key | Value | DeltaQkv | Beta | Alpha | DeltaGate | ConvInput)
    }

    /// Whether it is so small that quantized files leave it in floats.
    pub fn is_small(self) -> bool {
        use Role::*;
        matches!(self, Beta | Alpha | Router | SharedGate | OwnGate | OwnOutput)
    }

    /// Whether RoPE turns its outputs, so that their order depends on the pairing.
    pub fn meets_rope(self) -> bool {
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
    pub(crate) expert_bias: Presence,
    /// Without one of its own, a layer of full attention projects its values as it does its keys.
    pub full_value: Presence,
    /// Without one of its own, the head is the embedding.
    pub head: Presence,
    /// Whether each projection norms its own input, as in BitNet-embedding.
    pub has_input_norms: bool,
    /// A row for each position.
    pub positions: Presence,
}

impl OptionalTensors {
    /// Whether the projection with this role has a bias.
    pub fn bias(&self, role: Role) -> Presence {
        match role {
            Role::Query | Role::Key | Role::Value => self.qkv_bias,
            Role::Output => self.output_bias,
            Role::Gate | Role::Up | Role::Down => self.ffn_bias,
            Role::Router | Role::ExpertGate | Role::ExpertUp | Role::ExpertDown => self.expert_bias,
            _ => Presence::Absent,
        }
    }
}
