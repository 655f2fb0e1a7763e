//! BERT, which MiniLM, bge and e5 are. Every token sees every other, positions come from a table,
//! the feed-forward network has no gate, and a layer norm follows each half of a layer.

use trefoil_kernels::Activation;

use crate::error::SpecError;
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::pooling::Pooling;
use crate::spec::{Ffn, ModelSpec};
use crate::tensors::{Names, OptionalTensors, Presence, Role};

pub(super) const BERT: Family = Family {
    architecture: "bert",
    gguf_names: &["bert"],
    model_types: &["bert"],
    activation: Activation::Gelu,
    extras: &[Role::AttentionOutputNorm, Role::LayerOutputNorm],
    may_pool: true,
    prefixes: &[
        ("bert.", ""),
        ("embeddings.word_embeddings.", "model.embed_tokens."),
        ("encoder.layer.", "model.layers."),
    ],
    renamed: &[
        (Role::Query, Names { gguf: "attn_q", safetensors: &["attention.self.query"] }),
        (Role::Key, Names { gguf: "attn_k", safetensors: &["attention.self.key"] }),
        (Role::Value, Names { gguf: "attn_v", safetensors: &["attention.self.value"] }),
        (Role::Output, Names { gguf: "attn_output", safetensors: &["attention.output.dense"] }),
        (Role::Up, Names { gguf: "ffn_up", safetensors: &["intermediate.dense"] }),
        (Role::Down, Names { gguf: "ffn_down", safetensors: &["output.dense"] }),
    ],
    from_gguf: |gguf| {
        let is_classifier = gguf.keys.peek("classifier.output_labels").is_some();
        // llama.cpp's converter gives a cross-encoder no pooling.
        gguf.keys.default_to("pooling_type", is_classifier.then_some(Pooling::Rank as u8));
        Ok(adjust(gguf.plain_spec()?, &mut gguf.optional))
    },
    from_config,
    config_defaults: &[("layer_norm_eps", 1e-12), ("max_position_embeddings", 512.0)],
    unimplemented: &[("is_decoder", Some(0.0)), ("add_cross_attention", Some(0.0))],
    ..Family::PLAIN
};

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    let is_absolute = |kind: &serde_json::Value| (kind == "absolute").then_some(());
    config.keys.take_as("position_embedding_type", "\"absolute\"", is_absolute)?;
    let mut spec = adjust(config.plain_spec()?, &mut config.optional);
    spec.pooling = config.take_class("ForSequenceClassification").then_some(Pooling::Rank);
    Ok(spec)
}

fn adjust(spec: ModelSpec, optional: &mut OptionalTensors) -> ModelSpec {
    optional.qkv_bias = Presence::Required;
    optional.output_bias = Presence::Required;
    optional.ffn_bias = Presence::Required;
    optional.positions = Presence::Required;
    let mut spec = as_encoder(spec);
    spec.ropes.clear();
    spec.attentions_mut().for_each(|attention| attention.rope = None);
    spec.layers.iter_mut().for_each(|layer| layer.ffn = Ffn::Plain(*layer.main_ffn()));
    spec
}

/// Takes the causal mask away, and with it the head.
pub(super) fn as_encoder(mut spec: ModelSpec) -> ModelSpec {
    spec.generates = false;
    spec.attentions_mut().for_each(|attention| attention.is_causal = false);
    spec
}
