//! Gemma 3's text model. Each half of a layer has a norm after it as well as before. Most layers
//! attend within a sliding window, with a RoPE of their own.

use serde_json::Value;
use trefoil_kernels::Activation;

use crate::error::SpecError;
use crate::family::{Family, Wrapper};
use crate::formats::config::ConfigReader;
use crate::formats::gguf::GgufReader;
use crate::formats::pattern::{all_but_every, layers_of_kind, sliding_layers};
use crate::formats::write::GgufWriter;
use crate::keys::Keys;
use crate::rope::{DEFAULT_BASE, Rope, RopeScaling};
use crate::spec::{Attention, ModelSpec};
use crate::tensors::{Names, Role};

/// Unless a key says otherwise, every sixth layer has full attention.
pub(super) const PERIOD: usize = 6;
/// The layers of the 27B, the one model whose score scale does not follow from its head size.
const LAYERS_OF_27B: usize = 62;

pub(super) const GEMMA3: Family = Family {
    architecture: "gemma3",
    gguf_names: &["gemma3"],
    model_types: &["gemma3_text"],
    activation: Activation::GeluTanh,
    extras: &[Role::QueryNorm, Role::KeyNorm, Role::PostAttentionNorm, Role::PostFfnNorm],
    from_gguf,
    to_gguf,
    from_config,
    // The published multimodal models leave out whatever has its default.
    config_defaults: &[
        ("num_hidden_layers", 26.0),
        ("hidden_size", 2304.0),
        ("intermediate_size", 9216.0),
        ("num_attention_heads", 8.0),
        ("num_key_value_heads", 4.0),
        ("head_dim", 256.0),
        ("max_position_embeddings", 131_072.0),
        ("rms_norm_eps", 1e-6),
        ("query_pre_attn_scalar", 256.0),
        ("sliding_window", 4096.0),
    ],
    unimplemented: &[("attn_logit_softcapping", None), ("use_bidirectional_attention", Some(0.0))],
    renamed: &[(
        Role::FfnNorm,
        Names { gguf: "ffn_norm", safetensors: &["pre_feedforward_layernorm"] },
    )],
    stores_gains_minus_one: true,
    may_pool: true,
    prefixes: Family::HEADLESS,
    wrapper: Some(Wrapper {
        model_type: "gemma3",
        prefixes: &[("language_model.", ""), ("model.language_model.", "model.")],
        skipped: &["vision_tower.", "multi_modal_projector."],
    }),
    ..Family::PLAIN
};

/// The layers that attend within a window.
struct Sliding {
    window: usize,
    rope: Rope,
    /// Whether each layer is one of them.
    layers: Vec<bool>,
}

/// Turns a plain spec into Gemma's.
fn adjust(mut spec: ModelSpec, score_scale: f32, sliding: Option<Sliding>) -> ModelSpec {
    spec.embedding_scale = (spec.width as f32).sqrt();
    spec.final_gains_even_out = true;
    spec.attentions_mut().for_each(|attention| attention.score_scale = score_scale);
    if let Some(Sliding { window, rope, layers }) = sliding {
        spec.ropes.push(rope);
        spec.slide(&layers, window, 1);
    }
    spec
}

/// Both formats have this key.
pub(super) fn logit_cap(keys: &mut Keys) -> Result<Option<f32>, SpecError> {
    Ok(keys.positive_or_zero("final_logit_softcapping")?.map(|cap| cap as f32))
}

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    config.read_attention_bias()?;
    let keys = &mut config.keys;
    let mut by_kind = keys.object("rope_parameters")?.unwrap_or_default();
    let full_base = keys.positive("rope_theta")?.unwrap_or(1e6);
    let full_rope = [by_kind.object("full_attention")?, keys.object("rope_scaling")?];
    let sliding_base = keys.positive("rope_local_base_freq")?.unwrap_or(DEFAULT_BASE);
    let sliding_rope = [by_kind.object("sliding_attention")?];
    by_kind.finish(|_, _| false)?;

    let count = config.sizes.layers.value;
    let period = keys.count("sliding_window_pattern")?.unwrap_or(PERIOD);
    let listed = layers_of_kind(keys, "sliding_attention", count)?;
    let layers = listed.unwrap_or_else(|| all_but_every(period, count));
    let window = keys.count("sliding_window")?;
    let score_scalar = keys.require("query_pre_attn_scalar", Keys::positive)? as f32;

    let sliding = match window {
        _ if !layers.contains(&true) => None,
        Some(window) => {
            Some(Sliding { window, rope: config.rope(sliding_base, sliding_rope)?, layers })
        }
        None => return Err(config.keys.unusable("sliding_window", &Value::Null, "a number")),
    };
    let mut spec = config.spec("hidden_activation", config.rope(full_base, full_rope)?)?;
    spec.logit_cap = logit_cap(&mut config.keys)?;
    Ok(adjust(spec, Attention::scale_for(score_scalar), sliding))
}

fn from_gguf(gguf: &mut GgufReader) -> Result<ModelSpec, SpecError> {
    let mut spec = gguf.plain_spec()?;
    spec.logit_cap = logit_cap(&mut gguf.keys)?;
    // RoPE scaling is for the full layers alone.
    let rope = gguf.rope("rope.freq_base_swa", RopeScaling::None)?;
    let count = spec.layers.len();
    let listed = sliding_layers(&mut gguf.keys, count)?;
    let layers = listed.unwrap_or_else(|| all_but_every(PERIOD, count));
    let window = gguf.keys.count_or_zero("attention.sliding_window")?;
    let score_scale = gguf.keys.positive_or_zero("attention.scale")?;
    gguf.take_head_sizes(&[
        "attention.key_length_swa",
        "attention.value_length_swa",
        "rope.dimension_count_swa",
    ])?;
    let score_scale = score_scale.map_or(implied_score_scale(&spec), |scale| scale as f32);
    Ok(adjust(spec, score_scale, window.map(|window| Sliding { window, rope, layers })))
}

fn to_gguf(spec: &ModelSpec, gguf: &mut GgufWriter) {
    if let Some(window) = spec.attentions().find_map(|attention| attention.window) {
        let rope = &spec.ropes[1];
        gguf.set_size("attention.sliding_window", window);
        gguf.set("rope.freq_base_swa", (rope.base as f32).into());
        if rope.scaling != RopeScaling::None {
            gguf.lacks = Some("RoPE scaling in the sliding layers");
        }
        let layers: Vec<_> = spec.attentions().map(|it| it.window.is_some()).collect();
        if layers != all_but_every(PERIOD, layers.len()) {
            gguf.set("attention.sliding_window_pattern", layers.into());
        }
    }
    let score_scale = spec.first_parts().0.score_scale;
    if score_scale != implied_score_scale(spec) {
        gguf.set("attention.scale", score_scale.into());
        let note =
            "llama.cpp ignores this model's query_pre_attn_scalar, and would answer wrongly.";
        gguf.notes.push(note.into());
    }
}

/// llama.cpp's converter drops `query_pre_attn_scalar`. This is what the published models have.
fn implied_score_scale(spec: &ModelSpec) -> f32 {
    let (attention, _) = spec.first_parts();
    let is_27b = spec.layers.len() == LAYERS_OF_27B;
    let scalar = if is_27b { (spec.width / attention.heads).max(1) } else { attention.head_size };
    Attention::scale_for(scalar as f32)
}
