//! The keys that describe a transformer, as llama.cpp reads them.

use trefoil_gguf::{Metadata, Value};
use trefoil_kernels::Activation;
use trefoil_load::{Checkpoint, Config, LazyWeight, Rope, RopeScaling, SamplingDefaults, Yarn};

use crate::Target;

/// The revision of ggml's block layouts.
const QUANTIZATION_VERSION: u32 = 2;
/// Keys that describe the old file, not its model.
const STALE_KEYS: [&str; 2] = ["general.alignment", "general.quantized_by"];

pub(crate) fn describe(
    checkpoint: &Checkpoint<LazyWeight>,
    target: Target,
    notes: &mut Vec<String>,
) -> Metadata {
    let config = &checkpoint.config;
    let architecture = architecture(config);
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", architecture);
    metadata.set("general.file_type", target.file_type());
    metadata.set("general.quantization_version", QUANTIZATION_VERSION);
    sampling(&checkpoint.sampling, &mut metadata);

    let mut set =
        |key: &str, value: Value| _ = metadata.set(format!("{architecture}.{key}"), value);
    let sizes = [
        ("block_count", config.layers),
        ("context_length", config.context),
        ("embedding_length", config.width),
        ("feed_forward_length", config.ffn_width),
        ("vocab_size", config.vocabulary),
        ("attention.head_count", config.heads),
        ("attention.head_count_kv", config.kv_heads),
        ("attention.key_length", config.head_size),
        ("attention.value_length", config.head_size),
        ("rope.dimension_count", config.head_size),
    ];
    for (key, size) in sizes {
        set(key, (size as u32).into());
    }
    set("attention.layer_norm_rms_epsilon", config.norm_epsilon.into());
    if config.activation == Activation::SquaredRelu {
        set("hidden_activation", "relu2".into());
        if !architecture.starts_with("bitnet") {
            notes.push(format!(
                "This model uses squared ReLU. llama.cpp runs every {architecture} model with \
                 SiLU, and would answer wrongly."
            ));
        }
    }
    rope(&config.rope, set, notes);
    metadata
}

/// llama.cpp runs `bitnet` with SiLU whatever the keys say, and refuses the other BitNet names.
fn architecture(config: &Config) -> &str {
    match (config.architecture.as_str(), config.activation) {
        ("bitnet", Activation::SquaredRelu) => "bitnet-b1.58",
        (name, Activation::Silu) if name.starts_with("bitnet") => "bitnet",
        (name, _) => name,
    }
}

fn sampling(defaults: &SamplingDefaults, metadata: &mut Metadata) {
    let SamplingDefaults { temperature, top_k, top_p, min_p, repeat_penalty } = *defaults;
    let values = [
        ("temp", temperature.map(Value::from)),
        ("top_k", top_k.map(|k| i32::try_from(k).unwrap_or(i32::MAX).into())),
        ("top_p", top_p.map(Value::from)),
        ("min_p", min_p.map(Value::from)),
        ("penalty_repeat", repeat_penalty.map(Value::from)),
    ];
    for (key, value) in values {
        if let Some(value) = value {
            metadata.set(format!("general.sampling.{key}"), value);
        }
    }
}

fn rope(rope: &Rope, mut set: impl FnMut(&str, Value), notes: &mut Vec<String>) {
    let float = |value: f64| Value::from(value as f32);
    set("rope.freq_base", float(rope.base));
    match &rope.scaling {
        // The last two are a tensor.
        RopeScaling::None | RopeScaling::Llama3 { .. } | RopeScaling::Divisors(_) => {}
        RopeScaling::Linear { factor } => {
            set("rope.scaling.type", "linear".into());
            set("rope.scaling.factor", float(*factor));
        }
        RopeScaling::Yarn(yarn) => {
            set("rope.scaling.type", "yarn".into());
            set("rope.scaling.factor", float(yarn.factor));
            set("rope.scaling.original_context_length", (yarn.original_context as u32).into());
            if let Some(magnitude) = yarn.attention_factor {
                // llama.cpp multiplies the usual magnitude by this key.
                set("rope.scaling.attn_factor", float(magnitude / yarn.usual_magnitude()));
            }
            if (yarn.beta_fast, yarn.beta_slow) != (Yarn::BETA_FAST, Yarn::BETA_SLOW) {
                set("rope.scaling.yarn_beta_fast", float(yarn.beta_fast));
                set("rope.scaling.yarn_beta_slow", float(yarn.beta_slow));
                notes.push("llama.cpp ignores this model's YaRN beta_fast and beta_slow.".into());
            }
        }
    }
}

/// Keeps an old file's name, licence and the like.
pub(crate) fn carry_over(old: &Metadata, new: &mut Metadata) {
    for (key, value) in old.iter() {
        if key.starts_with("general.") && !STALE_KEYS.contains(&key) && new.value(key).is_none() {
            new.set(key, value.clone());
        }
    }
}
