//! What each format calls the parts of a transformer.

/// A module's name in GGUF, then its names in safetensors.
pub(crate) type Name = (&'static str, &'static [&'static str]);

pub(crate) const EMBEDDING: Name = ("token_embd", &["model.embed_tokens"]);
pub(crate) const FINAL_NORM: Name = ("output_norm", &["model.norm"]);
pub(crate) const HEAD: Name = ("output", &["lm_head"]);

pub(crate) const BLOCK: Name = ("blk", &["model.layers"]);
pub(crate) const ATTENTION_NORM: Name = ("attn_norm", &["input_layernorm"]);
pub(crate) const QUERY: Name = ("attn_q", &["self_attn.q_proj"]);
pub(crate) const KEY: Name = ("attn_k", &["self_attn.k_proj"]);
pub(crate) const VALUE: Name = ("attn_v", &["self_attn.v_proj"]);
pub(crate) const QUERY_NORM: Name = ("attn_q_norm", &["self_attn.q_norm"]);
pub(crate) const KEY_NORM: Name = ("attn_k_norm", &["self_attn.k_norm"]);
pub(crate) const ATTENTION_SUB_NORM: Name =
    ("attn_sub_norm", &["self_attn.attn_sub_norm", "self_attn.inner_attn_ln"]);
pub(crate) const OUTPUT: Name = ("attn_output", &["self_attn.o_proj"]);
pub(crate) const FFN_NORM: Name = ("ffn_norm", &["post_attention_layernorm"]);
pub(crate) const GATE: Name = ("ffn_gate", &["mlp.gate_proj"]);
pub(crate) const UP: Name = ("ffn_up", &["mlp.up_proj"]);
pub(crate) const FFN_SUB_NORM: Name = ("ffn_sub_norm", &["mlp.ffn_sub_norm", "mlp.ffn_layernorm"]);
pub(crate) const DOWN: Name = ("ffn_down", &["mlp.down_proj"]);
