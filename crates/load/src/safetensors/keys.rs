//! What `config.json` says of a transformer.

use serde_json::Value;
use trefoil_kernels::{Activation, RopePairing};

use crate::architecture::{self, BITNET, BITNET_B158, LLAMA, QWEN2, QWEN3};
use crate::assemble::plan::{Format, Plan, Presence, Projections};
use crate::rope::DEFAULT_BASE;
use crate::settings::{Settings, equals, window_is_open};
use crate::shape::{Shape, ShapeKeys};
use crate::tl_tiling::Tilings;
use crate::{Problem, Rope, RopeScaling, Yarn};

/// transformers' default for `model_type: bitnet`.
const BITNET_ROPE_BASE: f64 = 500_000.0;

const SHAPE_KEYS: ShapeKeys = ShapeKeys {
    layers: "num_hidden_layers",
    width: "hidden_size",
    ffn_width: "intermediate_size",
    heads: "num_attention_heads",
    kv_heads: "num_key_value_heads",
    head_size: "head_dim",
    context: "max_position_embeddings",
    norm_epsilon: "rms_norm_eps",
};

/// Keys of features that we lack, with the value at which each does nothing, if it has one.
///
/// Other unknown keys pass. Every trainer leaves some, and transformers ignores them too.
const FEATURES: [(&str, Option<f64>); 24] = [
    ("partial_rotary_factor", Some(1.0)),
    ("rotary_pct", Some(1.0)),
    ("rope_interleaved", Some(0.0)),
    ("rope_traditional", Some(0.0)),
    ("no_rope_layers", None),
    ("alibi", Some(0.0)),
    ("is_causal", Some(1.0)),
    ("use_bidirectional_attention", Some(0.0)),
    ("clip_qkv", None),
    ("num_experts", Some(0.0)),
    ("num_local_experts", Some(0.0)),
    ("n_routed_experts", Some(0.0)),
    ("logit_scale", Some(1.0)),
    ("logits_scaling", Some(1.0)),
    ("attn_logit_softcapping", None),
    ("final_logit_softcapping", None),
    ("attention_multiplier", None),
    ("embedding_multiplier", Some(1.0)),
    ("residual_multiplier", Some(1.0)),
    ("scale_emb", Some(1.0)),
    ("scale_depth", None),
    ("dim_model_base", None),
    ("pooling", None),
    // MLX's.
    ("quantization", None),
];

/// The transformer that a `config.json` describes.
pub(super) struct Model {
    pub(super) plan: Plan,
    pub(super) activation: Activation,
    pub(super) rope: Rope,
}

impl Model {
    pub(super) fn read(mut keys: Settings) -> Result<Self, Problem> {
        let model_type = keys.require("model_type", Settings::string)?;
        let is_bitnet = model_type == "bitnet";
        let mut architecture = match model_type.as_str() {
            "bitnet" => BITNET,
            "llama" => LLAMA,
            "qwen2" => QWEN2,
            "qwen3" => QWEN3,
            other => {
                let supported = "bitnet, llama, qwen2, qwen3";
                return Err(Problem::unsupported("model_type", other, supported));
            }
        };
        let mut projections = quantization(&mut keys)?;
        // The 1bitLLM checkpoints call themselves llama, and only these keys give them away.
        let is = |number| move |value: &Value| equals(value, number).then_some(());
        if keys.take_as("weight_bits", "1", is(1.0))?.is_some() {
            keys.take_as("input_bits", "8", is(8.0))?;
            architecture = BITNET;
            if projections == Projections::Typed {
                projections = Projections::Masters;
            }
        }
        let activation = match keys.string("hidden_act")? {
            Some(name) => architecture::activation("hidden_act", &name)?,
            None if is_bitnet => Activation::SquaredRelu,
            None => Activation::Silu,
        };
        // In GGUF, `bitnet` means SiLU.
        if architecture.sub_norms && activation == Activation::SquaredRelu {
            architecture = BITNET_B158;
        }

        let shape = Shape::read(&mut keys, &SHAPE_KEYS)?;
        let default_base = if is_bitnet { BITNET_ROPE_BASE } else { DEFAULT_BASE };
        let rope = rope(&mut keys, &shape, default_base)?;
        let attention_bias = keys.flag("attention_bias")? == Some(true);
        let ffn_biases = Presence::declared(keys.flag("mlp_bias")? == Some(true));
        let head = match keys.flag("tie_word_embeddings")? {
            Some(false) => Presence::Required,
            _ => Presence::Optional,
        };
        // Qwen's window is off unless asked for, and spares its first layers.
        let spared = keys.take("max_window_layers").and_then(|layers| layers.as_u64());
        let windowed = keys.flag("use_sliding_window")?.unwrap_or(!model_type.starts_with("qwen"))
            && spared.is_none_or(|spared| spared < shape.layers.value as u64);
        keys.finish(|key, value| match key {
            "sliding_window" => !windowed || window_is_open(value, shape.context),
            _ => is_harmless(key, value),
        })?;

        let plan = Plan {
            format: Format::Safetensors,
            architecture,
            shape,
            projections,
            tilings: Tilings::default(),
            query_key_value_biases: Presence::declared(
                attention_bias || architecture.attention_biases,
            ),
            output_bias: Presence::declared(attention_bias && !architecture.attention_biases),
            ffn_biases,
            head,
        };
        Ok(Self { plan, activation, rope })
    }
}

fn is_harmless(key: &str, value: &Value) -> bool {
    match key {
        "layer_types" => all_strings(value, |kind| kind == "full_attention"),
        // Classifiers and embedding models share a `model_type` with the language model.
        "architectures" => all_strings(value, |class| class.ends_with("ForCausalLM")),
        _ if key.starts_with("prism") || key.contains("hadamard") => false,
        _ => match FEATURES.iter().find(|(name, _)| *name == key) {
            Some((_, neutral)) => neutral.is_some_and(|neutral| equals(value, neutral)),
            None => true,
        },
    }
}

fn all_strings(value: &Value, holds: fn(&str) -> bool) -> bool {
    value.as_array().is_some_and(|items| items.iter().all(|item| item.as_str().is_some_and(holds)))
}

fn quantization(keys: &mut Settings) -> Result<Projections, Problem> {
    let Some(mut keys) = keys.object("quantization_config")? else {
        return Ok(Projections::Typed);
    };
    let mut choice = |key, choices: &[&str], default: Option<&str>| {
        let found = keys.string(key)?.or(default.map(str::to_owned));
        match found.ok_or_else(|| keys.missing(key))? {
            found if choices.contains(&found.as_str()) => Ok(found),
            found => Err(Problem::unsupported(&keys.full_name(key), &found, &choices.join(", "))),
        }
    };
    choice("quant_method", &["bitnet"], None)?;
    let class = choice("linear_class", &["bitlinear", "autobitlinear"], Some("bitlinear"))?;
    let mode = choice("quantization_mode", &["offline", "online"], Some("offline"))?;
    keys.finish(|key, value| match key {
        "modules_to_not_convert" => all_strings(value, |module| module == "lm_head"),
        "use_rms_norm" => equals(value, 0.0),
        _ => key == "rms_norm_eps",
    })?;
    Ok(match mode.as_str() {
        "online" => Projections::Masters,
        _ => Projections::Packed { scale_divides: class == "bitlinear" },
    })
}

/// transformers 5 keeps in `rope_parameters` what used to be `rope_theta` and `rope_scaling`.
fn rope(keys: &mut Settings, shape: &Shape, default_base: f64) -> Result<Rope, Problem> {
    let mut base = keys.positive("rope_theta")?;
    let mut scaling = RopeScaling::None;
    for key in ["rope_parameters", "rope_scaling"] {
        let Some(mut keys) = keys.object(key)? else { continue };
        base = keys.positive("rope_theta")?.or(base);
        match rope_scaling(keys, shape.context)? {
            RopeScaling::None => {}
            found if scaling == RopeScaling::None || scaling == found => scaling = found,
            _ => {
                let message = "rope_parameters and rope_scaling give different scalings";
                return Err(Problem::Inconsistent(message.to_owned()));
            }
        }
    }
    Rope::new(RopePairing::HalfSplit, base.unwrap_or(default_base), scaling, shape.head_size.value)
}

fn rope_scaling(mut keys: Settings, context: usize) -> Result<RopeScaling, Problem> {
    let kind = keys.string("rope_type")?.or(keys.string("type")?);
    let original_context = keys.count("original_max_position_embeddings")?.unwrap_or(context);
    let scaling = match kind.as_deref() {
        None | Some("default") => RopeScaling::None,
        Some("linear") => RopeScaling::linear(keys.require("factor", Settings::positive)?),
        Some("llama3") => RopeScaling::Llama3 {
            factor: keys.require("factor", Settings::positive)?,
            low_turns: keys.require("low_freq_factor", Settings::positive)?,
            high_turns: keys.require("high_freq_factor", Settings::positive)?,
            original_context,
        },
        Some("yarn") => RopeScaling::Yarn(Yarn {
            factor: keys.require("factor", Settings::positive)?,
            original_context,
            beta_fast: keys.positive("beta_fast")?.unwrap_or(Yarn::BETA_FAST),
            beta_slow: keys.positive("beta_slow")?.unwrap_or(Yarn::BETA_SLOW),
            attention_factor: keys.positive("attention_factor")?,
        }),
        Some(other) => {
            let supported = "default, linear, llama3, yarn";
            return Err(Problem::unsupported("the RoPE type", other, supported));
        }
    };
    keys.finish(|key, value| match key {
        "factor" | "partial_rotary_factor" | "truncate" => equals(value, 1.0),
        _ => key == "finetuned",
    })?;
    Ok(scaling)
}
