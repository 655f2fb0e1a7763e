//! Gemma 4's text model. It has Gemma 3's norms and windows, but larger heads in the full layers.
//! The E models give each layer an embedding of its own, and their last layers reuse the keys and
//! values of earlier ones. The 26B has experts beside each feed-forward network.

use serde_json::{Value, json};

use super::gemma::{GEMMA3, PERIOD, logit_cap};
use crate::error::SpecError;
use crate::experts::{ExpertKeys, Experts, SharedFfn};
use crate::family::{Family, Wrapper};
use crate::formats::config::ConfigReader;
use crate::formats::gguf::GgufReader;
use crate::formats::pattern::{all_but_every, layers_of_kind, sliding_layers};
use crate::formats::sizes::{Size, Sizes};
use crate::formats::write::GgufWriter;
use crate::keys::Keys;
use crate::rope::{DEFAULT_BASE, Rope, RopeScaling};
use crate::spec::{Attention, Ffn, Mixer, ModelSpec};
use crate::tensors::Presence;
use crate::tensors::Role::{self, *};

pub(super) const GEMMA4: Family = Family {
    architecture: "gemma4",
    gguf_names: &["gemma4"],
    model_types: &["gemma4_text"],
    extras: &[QueryNorm, KeyNorm, PostAttentionNorm, PostFfnNorm, LayerScale],
    from_gguf,
    to_gguf,
    from_config,
    config_defaults: &[
        ("num_key_value_heads", 4.0),
        ("head_dim", 256.0),
        ("global_head_dim", 512.0),
        ("rms_norm_eps", 1e-6),
        ("sliding_window", 512.0),
        ("hidden_size_per_layer_input", 256.0),
    ],
    unimplemented: &[],
    stores_gains_minus_one: false,
    experts_module: "experts",
    wrapper: Some(WRAPPER),
    ..GEMMA3
};

/// The 12B, whose folder has other names and defaults.
pub(super) const GEMMA4_UNIFIED: Family = Family {
    gguf_names: &[],
    model_types: &["gemma4_unified_text"],
    config_defaults: &[
        ("num_key_value_heads", 4.0),
        ("head_dim", 256.0),
        ("global_head_dim", 512.0),
        ("rms_norm_eps", 1e-6),
        ("sliding_window", 1024.0),
    ],
    wrapper: Some(Wrapper { model_type: "gemma4_unified", ..WRAPPER }),
    ..GEMMA4
};

const WRAPPER: Wrapper = Wrapper {
    model_type: "gemma4",
    prefixes: &[("model.language_model.", "model.")],
    skipped: &[
        "vision_tower.",
        "vision_embedder.",
        "embed_vision.",
        "audio_tower.",
        "embed_audio.",
    ],
};

const EXTRAS_WITHOUT_KEYS: &[Role] = &[QueryNorm, PostAttentionNorm, PostFfnNorm, LayerScale];

/// What both formats say, beyond a plain spec whose heads are those of the full layers.
struct Layers {
    /// Whether each layer has the window.
    sliding: Vec<bool>,
    window: usize,
    sliding_head_size: Size,
    sliding_rope: Rope,
    /// How many of the last layers have no keys and values of their own.
    sharing: usize,
    experts: Option<Experts>,
}

fn adjust(mut spec: ModelSpec, layers: Layers, sizes: &mut Sizes) -> Result<ModelSpec, SpecError> {
    spec.embedding_scale = (spec.width as f32).sqrt();
    spec.final_gains_even_out = true;
    spec.ropes.push(layers.sliding_rope);
    spec.slide(&layers.sliding, layers.window, 1);
    sizes.head_size.origin += &format!(" (or {})", layers.sliding_head_size.origin);

    let first_sharing = spec.layers.len().saturating_sub(layers.sharing);
    // The last layer with keys of its own: of the full ones, and of the sliding ones.
    let mut sources: [Option<(usize, usize)>; 2] = [None; 2];
    for (index, (layer, &slides)) in spec.layers.iter_mut().zip(&layers.sliding).enumerate() {
        let Mixer::Attention(attention) = &mut layer.mixer else { continue };
        let head_size = if slides { layers.sliding_head_size.value } else { attention.head_size };
        *attention = Attention { head_size, score_scale: 1.0, norms_values: true, ..*attention };
        let source = &mut sources[usize::from(slides)];
        if index < first_sharing {
            *source = Some((index, attention.kv_heads));
        } else {
            let (kv_layer, kv_heads) = source.ok_or_else(|| {
                SpecError::Inconsistent(format!(
                    "layer {index} shares keys and values, but no layer of its kind makes any"
                ))
            })?;
            *attention = Attention { kv_layer: Some(kv_layer), kv_heads, ..*attention };
            layer.extras = EXTRAS_WITHOUT_KEYS;
        }
        if let Some(experts) = layers.experts {
            let shared = Some(SharedFfn::Normed(*layer.main_ffn()));
            layer.ffn = Ffn::Experts(Experts { shared, ..experts });
        }
        layer.own_embedding = sizes.own_embedding.as_ref().map(|size| size.value);
    }
    Ok(spec)
}

fn size_or_zero(keys: &mut Keys, key: &str) -> Result<Option<Size>, SpecError> {
    Ok(keys.count_or_zero(key)?.map(|value| Size { value, origin: keys.full_name(key) }))
}

fn from_gguf(gguf: &mut GgufReader) -> Result<ModelSpec, SpecError> {
    gguf.optional.full_value = Presence::Optional;
    let mut spec = gguf.plain_spec()?;
    let has_experts = gguf.keys.peek("expert_count").is_some_and(|count| *count != 0);
    let experts = has_experts.then(|| gguf.experts()).transpose()?;
    let GgufReader { keys, sizes, .. } = gguf;
    spec.logit_cap = logit_cap(keys)?;
    sizes.own_embedding = size_or_zero(keys, "embedding_length_per_layer_input")?;
    let sliding = sliding_layers(keys, spec.layers.len())?;
    let head_size = keys.require("attention.key_length_swa", Size::read)?;
    head_size.check_head_size()?;
    keys.only("attention.value_length_swa", head_size.value as f64)?;
    keys.only("rope.dimension_count_swa", head_size.value as f64)?;
    let base = keys.positive("rope.freq_base_swa")?.unwrap_or(DEFAULT_BASE);
    let layers = Layers {
        sliding: sliding.ok_or_else(|| keys.missing("attention.sliding_window_pattern"))?,
        window: keys.require("attention.sliding_window", Keys::count)?,
        sliding_rope: Rope::new(spec.ropes[0].pairing, base, RopeScaling::None, head_size.value)?,
        sliding_head_size: head_size,
        sharing: keys.count_or_zero("attention.shared_kv_layers")?.unwrap_or(0),
        experts,
    };
    adjust(spec, layers, sizes)
}

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    config.read_attention_bias()?;
    let ConfigReader { keys, sizes, optional, blueprint, .. } = config;
    let is_causal = |scope: &Value| (scope == "vision").then_some(());
    keys.take_as("use_bidirectional_attention", "vision, or null", is_causal)?;
    sizes.own_embedding = size_or_zero(keys, "hidden_size_per_layer_input")?;
    let names = ExpertKeys { used: "top_k_experts", ..ExpertKeys::CONFIG };
    let has_experts = keys.flag("enable_moe_block")? == Some(true);
    let experts = has_experts.then(|| names.read(keys, sizes, blueprint.activation)).transpose()?;

    let count = sizes.layers.value;
    let listed = layers_of_kind(keys, "sliding_attention", count)?;
    let mut sliding = listed.unwrap_or_else(|| all_but_every(PERIOD, count));
    // transformers insists on this.
    sliding[count - 1] = false;
    let sharing = keys.count_or_zero("num_kv_shared_layers")?.unwrap_or(0);
    let doubled = if keys.flag("use_double_wide_mlp")? == Some(true) { sharing } else { 0 };
    let single = sizes.ffn_width.value;
    let width = |index| if index + doubled >= count { 2 * single } else { single };
    sizes.ffn_widths = (0..count).map(width).collect();

    let values_are_keys = keys.flag("attention_k_eq_v")? == Some(true);
    optional.full_value = Presence::declared(!values_are_keys);
    let (head_size, kv_heads) = full_heads(keys, sizes, &sliding, values_are_keys)?;
    let kv_heads_of = |&slides: &bool| if slides { sizes.kv_heads.value } else { kv_heads.value };
    sizes.kv_head_counts = sliding.iter().map(kv_heads_of).collect();

    let usual = json!({"full_attention": {"type": "proportional", "partial_rotary_factor": 0.25}});
    keys.default_to("rope_parameters", usual);
    let mut by_kind = keys.require("rope_parameters", Keys::object)?;
    let window = keys.require("sliding_window", Keys::count)?;
    let sliding_rope = config.rope(DEFAULT_BASE, [by_kind.object("sliding_attention")?])?;
    config.sizes.rope_size = head_size.clone();
    let sliding_head_size = std::mem::replace(&mut config.sizes.head_size, head_size);
    let full_rope = config.rope(1e6, [by_kind.object("full_attention")?])?;
    by_kind.finish(|_, _| false)?;

    let mut spec = config.spec("hidden_activation", full_rope)?;
    spec.logit_cap = logit_cap(&mut config.keys)?;
    let experts = experts.map(|mut experts| {
        experts.each.activation = config.blueprint.activation;
        experts
    });
    let layers = Layers { sliding, window, sliding_head_size, sliding_rope, sharing, experts };
    adjust(spec, layers, &mut config.sizes)
}

/// The head size and the KV heads of the full layers. Newer files state them for each such layer.
fn full_heads(
    keys: &mut Keys,
    sizes: &Sizes,
    sliding: &[bool],
    values_are_keys: bool,
) -> Result<(Size, Size), SpecError> {
    let wanted = "the same for every full layer, and for no other";
    let shared = keys.take_as("per_layer_config", wanted, |value| {
        let by_layer = value.as_object()?;
        let first = by_layer.values().next().cloned().unwrap_or(json!({}));
        let is_full =
            |layer: &String| layer.parse().is_ok_and(|i: usize| sliding.get(i) == Some(&false));
        let fits = by_layer.iter().all(|(layer, it)| is_full(layer) && *it == first)
            && [0, sliding.iter().filter(|&&slides| !slides).count()].contains(&by_layer.len());
        fits.then_some(first)
    })?;
    let (head_size, kv_heads) = match shared {
        Some(shared) => {
            keys.default_to("per_layer_config", shared);
            let mut own = keys.require("per_layer_config", Keys::object)?;
            let head_size = Size::read(&mut own, "head_dim")?;
            let kv_heads = Size::read(&mut own, "num_key_value_heads")?;
            own.finish(|_, _| false)?;
            (head_size, kv_heads)
        }
        None => (
            Size::read(keys, "global_head_dim")?,
            Size::read(keys, "num_global_key_value_heads")?.filter(|_| values_are_keys),
        ),
    };
    let head_size = head_size.unwrap_or_else(|| sizes.head_size.clone());
    let kv_heads = kv_heads.unwrap_or_else(|| sizes.kv_heads.clone());
    head_size.check_head_size()?;
    sizes.heads.divided_by(&kv_heads)?;
    Ok((head_size, kv_heads))
}

fn to_gguf(spec: &ModelSpec, gguf: &mut GgufWriter) {
    gguf.set_windows(spec);
    for (rope, suffix) in spec.ropes.iter().zip(["", "_swa"]) {
        for key in ["attention.key_length", "attention.value_length", "rope.dimension_count"] {
            gguf.set_size(&format!("{key}{suffix}"), 2 * rope.frequencies.len());
        }
    }
    gguf.set("rope.freq_base_swa", (spec.ropes[1].base as f32).into());
    if spec.ropes[1].scaling != RopeScaling::None {
        gguf.lacks = Some("RoPE scaling in the sliding layers");
    }
    let sharing = spec.layers.iter().filter(|layer| layer.shares_kv()).count();
    gguf.set_size("attention.shared_kv_layers", sharing);
    gguf.set_size("embedding_length_per_layer_input", spec.layers[0].own_embedding.unwrap_or(0));
}
