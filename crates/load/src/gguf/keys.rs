//! What a GGUF file's keys say of its transformer.

use serde_json::Value as Json;
use trefoil_gguf::{KeyError, Metadata, Value};
use trefoil_kernels::Activation;

use crate::architecture::{self, Architecture};
use crate::assemble::plan::{Format, Plan, Presence, Projections};
use crate::assemble::stored::Stored;
use crate::rope::DEFAULT_BASE;
use crate::settings::{Settings, equals, window_is_open};
use crate::shape::{Shape, ShapeKeys, Size};
use crate::tl_tiling::Tilings;
use crate::{Problem, Rope, RopeScaling, SamplingDefaults, Yarn};

/// A longer array is only described.
const MAX_LISTED_ITEMS: usize = 16;
const ACTIVATION: &str = "hidden_activation";
const ROPE_DIVISORS: &str = "rope_freqs.weight";

const SHAPE_KEYS: ShapeKeys = ShapeKeys {
    layers: "block_count",
    width: "embedding_length",
    ffn_width: "feed_forward_length",
    heads: "attention.head_count",
    kv_heads: "attention.head_count_kv",
    head_size: "attention.key_length",
    context: "context_length",
    norm_epsilon: "attention.layer_norm_rms_epsilon",
};

/// The starts of keys that leave the logits alone: descriptions, and the notes of quantizers,
/// trainers and publishers. Any other stranger may be like `prism.hadamard.*`, which rotates weights.
const HARMLESS_PREFIXES: [&str; 8] = [
    "general.",
    "tokenizer.",
    "quantize.",
    "imatrix.",
    "training.",
    "mradermacher.",
    "unsloth.",
    "trefoil.tl.",
];

/// Keys of features that we lack, with a value at which each does nothing.
const NEUTRAL: [(&str, f64); 20] = [
    ("expert_count", 0.0),
    ("expert_used_count", 0.0),
    ("expert_group_count", 0.0),
    ("expert_group_used_count", 0.0),
    ("nextn_predict_layers", 0.0),
    ("pooling_type", 0.0),
    ("use_parallel_residual", 0.0),
    ("logit_scale", 1.0),
    ("embedding_scale", 1.0),
    ("residual_scale", 1.0),
    ("attn_logit_softcapping", 0.0),
    ("final_logit_softcapping", 0.0),
    ("attention.causal", 1.0),
    ("attention.max_alibi_bias", 0.0),
    ("attention.clamp_kqv", 0.0),
    ("attention.scale", 0.0),
    ("rope.scaling.attn_factor", 1.0),
    ("rope.scaling.yarn_log_multiplier", 0.0),
    ("rope.scaling.yarn_ext_factor", 1.0),
    ("rope.scaling.yarn_ext_factor", -1.0),
];

/// The transformer that a file describes, before any repair.
pub(super) struct Model {
    pub(super) plan: Plan,
    /// `None` if neither a key nor the architecture settles it.
    pub(super) activation: Option<Activation>,
    pub(super) rope: Rope,
    pub(super) sampling: SamplingDefaults,
}

impl Model {
    /// Takes RoPE's tensor out of `tensors`, if there is one.
    pub(super) fn read(mut keys: Settings, tensors: &mut Vec<Stored>) -> Result<Self, Problem> {
        let kind = keys.string("general.type")?;
        if kind.as_deref() == Some("adapter") || keys.take("adapter.type").is_some() {
            return Err(Problem::Adapter);
        }
        if tensors.is_empty() && keys.take("tokenizer.ggml.tokens").is_some() {
            return Err(Problem::VocabularyOnly);
        }
        let architecture =
            Architecture::named(&keys.require("general.architecture", Settings::string)?)?;
        let sampling = &mut keys.section("general.sampling.");
        let sampling = SamplingDefaults::read(sampling, "temp", "penalty_repeat")?;
        let mut own = keys.section(&format!("{}.", architecture.name));
        keys.finish(|key, _| HARMLESS_PREFIXES.iter().any(|prefix| key.starts_with(prefix)))?;

        let shape = Shape::read(&mut own, &SHAPE_KEYS)?;
        let activation = match own.string(ACTIVATION)? {
            Some(name) => Some(architecture::activation(&own.full_name(ACTIVATION), &name)?),
            None => architecture.activation,
        };
        let base = own.positive("rope.freq_base")?.unwrap_or(DEFAULT_BASE);
        let scaling = rope_scaling(&mut own, &shape, tensors)?;
        let rope = Rope::new(architecture.gguf_pairing, base, scaling, shape.head_size.value)?;
        for key in ["attention.value_length", "rope.dimension_count"] {
            let Size { value: head_size, origin } = &shape.head_size;
            let wanted = format!("the head size, {head_size} ({origin})");
            own.take_as(key, &wanted, |value| equals(value, *head_size as f64).then_some(()))?;
        }
        own.finish(|key, value| is_harmless(key, value, &shape))?;

        let plan = Plan {
            format: Format::Gguf,
            architecture,
            shape,
            projections: Projections::Typed,
            tilings: Tilings::default(),
            query_key_value_biases: match architecture.attention_biases {
                true => Presence::Required,
                false => Presence::Optional,
            },
            output_bias: Presence::Optional,
            ffn_biases: Presence::Optional,
            head: Presence::Optional,
        };
        Ok(Self { plan, activation, rope, sampling })
    }

    pub(super) fn no_activation(&self) -> KeyError {
        KeyError::Missing(format!("{}.{ACTIVATION}", self.plan.architecture.name))
    }
}

fn is_harmless(key: &str, value: &Json, shape: &Shape) -> bool {
    match key {
        "attention.sliding_window" => window_is_open(value, shape.context),
        "embedding_length_out" => equals(value, shape.width.value as f64),
        "tensor_data_layout" => value == "Meta AI original pth" || value == "reference",
        // The second is for layer norms, which these architectures do not have.
        "rope.scaling.finetuned" | "attention.layer_norm_epsilon" => true,
        _ => NEUTRAL.iter().any(|&(name, neutral)| name == key && equals(value, neutral)),
    }
}

fn rope_scaling(
    keys: &mut Settings,
    shape: &Shape,
    tensors: &mut Vec<Stored>,
) -> Result<RopeScaling, Problem> {
    const KIND: &str = "rope.scaling.type";
    // As in llama.cpp, a factor without a type is linear, and a factor of 0 is none.
    let mut factor_in = |key| {
        keys.take_as(key, "a finite number of at least 0", |value| {
            value.as_f64().filter(|&factor| factor >= 0.0)
        })
    };
    let factor = factor_in("rope.scaling.factor")?.or(factor_in("rope.scale_linear")?);
    let factor = factor.filter(|&factor| factor != 0.0).unwrap_or(1.0);
    let original_context = keys.count("rope.scaling.original_context_length")?;
    let scaling = match keys.string(KIND)?.as_deref() {
        Some("none") => RopeScaling::None,
        Some("linear") | None => RopeScaling::linear(factor),
        Some("yarn") => RopeScaling::Yarn(
            Yarn {
                factor,
                original_context: original_context.unwrap_or(shape.context),
                beta_fast: keys.positive("rope.scaling.yarn_beta_fast")?.unwrap_or(Yarn::BETA_FAST),
                beta_slow: keys.positive("rope.scaling.yarn_beta_slow")?.unwrap_or(Yarn::BETA_SLOW),
                attention_factor: keys.positive("rope.scaling.yarn_attn_factor")?,
            }
            .amplified(keys.positive("rope.scaling.attn_factor")?.unwrap_or(1.0)),
        ),
        Some(other) => {
            return Err(Problem::unsupported(&keys.full_name(KIND), other, "none, linear, yarn"));
        }
    };
    let Some(index) = tensors.iter().position(|tensor| tensor.name == ROPE_DIVISORS) else {
        return Ok(scaling);
    };
    let divisors = tensors.remove(index);
    if scaling != RopeScaling::None {
        return Err(divisors.fault("cannot be combined with another RoPE scaling".to_owned()));
    }
    let Size { value, origin } = &shape.head_size;
    let pairs = Size { value: value / 2, origin: format!("half of {origin}") };
    Ok(RopeScaling::Divisors(divisors.vector(&pairs)?))
}

/// Every key, with long arrays only described.
pub(super) fn to_json(metadata: &Metadata) -> Vec<(String, Json)> {
    metadata.iter().map(|(key, value)| (key.to_owned(), json(value))).collect()
}

fn json(value: &Value) -> Json {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => text.as_str().into(),
        Value::Array(array) if array.len() <= MAX_LISTED_ITEMS => {
            array.iter().map(|item| json(&item)).collect()
        }
        // Going through decimal turns an f32 back into the number that its writer had, 1e-5 and
        // not 9.99999974e-6. NaN and long arrays stay text.
        _ => {
            let text = value.to_string();
            text.parse().map_or(Json::String(text), Json::Number)
        }
    }
}
