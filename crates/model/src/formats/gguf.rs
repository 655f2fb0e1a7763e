//! The keys of a GGUF file that every family has.

use serde_json::Value;
use trefoil_kernels::RopePairing;

use super::plain::{Blueprint, window_is_open};
use super::sizes::{Size, SizeKeys, Sizes};
use crate::error::SpecError;
use crate::keys::{Keys, equals};
use crate::rope::{DEFAULT_BASE, Rope, RopeScaling, Yarn};
use crate::spec::ModelSpec;
use crate::tensors::{OptionalTensors, Presence, ROPE_DIVISORS};

const SIZE_KEYS: SizeKeys = SizeKeys {
    layers: "block_count",
    width: "embedding_length",
    ffn_width: "feed_forward_length",
    heads: "attention.head_count",
    kv_heads: "attention.head_count_kv",
    head_size: "attention.key_length",
    context: "context_length",
    norm_epsilon: "attention.layer_norm_rms_epsilon",
};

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

/// The keys that start with the architecture's name, part of the way through being read.
pub(crate) struct GgufReader {
    blueprint: Blueprint,
    pairing: RopePairing,
    /// Those not yet taken, without that name.
    pub(crate) keys: Keys,
    pub(crate) sizes: Sizes,
    pub(crate) optional: OptionalTensors,
    pub(crate) rope_divisors: Option<Vec<f32>>,
}

impl GgufReader {
    pub(crate) fn new(
        blueprint: Blueprint,
        mut keys: Keys,
        pairing: RopePairing,
    ) -> Result<Self, SpecError> {
        let sizes = Sizes::read(&mut keys, &SIZE_KEYS)?;
        // GGUF has no keys for these: the tensors are there or not.
        let optional = OptionalTensors {
            qkv_bias: Presence::Optional,
            output_bias: Presence::Optional,
            ffn_bias: Presence::Optional,
            head: Presence::Optional,
        };
        let mut reader = Self { blueprint, pairing, keys, sizes, optional, rope_divisors: None };
        reader.take_head_sizes(&["attention.value_length"])?;
        Ok(reader)
    }

    /// Takes keys that we support only where they repeat the head size.
    pub(crate) fn take_head_sizes(&mut self, names: &[&str]) -> Result<(), SpecError> {
        for key in names {
            let Size { value: head_size, origin } = &self.sizes.head_size;
            let wanted = format!("the head size, {head_size} ({origin})");
            self.keys
                .take_as(key, &wanted, |value| equals(value, *head_size as f64).then_some(()))?;
        }
        Ok(())
    }

    /// Layers that are all alike, with the activation and the RoPE that the usual keys give.
    pub(crate) fn plain_spec(&mut self) -> Result<ModelSpec, SpecError> {
        self.take_head_sizes(&["rope.dimension_count"])?;
        self.blueprint.read_activation(&mut self.keys, "hidden_activation")?;
        let scaling = match (rope_scaling(&mut self.keys, &self.sizes)?, self.rope_divisors.take())
        {
            (scaling, None) => scaling,
            (RopeScaling::None, Some(divisors)) => RopeScaling::Divisors(divisors),
            (_, Some(_)) => {
                return Err(SpecError::Inconsistent(format!(
                    "tensor {ROPE_DIVISORS:?} cannot be combined with another RoPE scaling"
                )));
            }
        };
        let rope = self.rope("rope.freq_base", scaling)?;
        Ok(self.blueprint.spec(&self.sizes, rope))
    }

    /// Takes a RoPE's base.
    pub(crate) fn rope(&mut self, base_key: &str, scaling: RopeScaling) -> Result<Rope, SpecError> {
        let base = self.keys.positive(base_key)?.unwrap_or(DEFAULT_BASE);
        Rope::new(self.pairing, base, scaling, self.sizes.rope_size)
    }

    /// Refuses any key that is left, unless it is known to change nothing.
    pub(crate) fn refuse_the_rest(&self) -> Result<(), SpecError> {
        self.keys.finish(|key, value| is_harmless(key, value, &self.sizes))
    }
}

fn is_harmless(key: &str, value: &Value, sizes: &Sizes) -> bool {
    match key {
        "attention.sliding_window" => window_is_open(value, sizes.context),
        "embedding_length_out" => equals(value, sizes.width.value as f64),
        "tensor_data_layout" => value == "Meta AI original pth" || value == "reference",
        // The second is for layer norms, which these architectures do not have.
        "rope.scaling.finetuned" | "attention.layer_norm_epsilon" => true,
        _ => NEUTRAL.iter().any(|&(name, neutral)| name == key && equals(value, neutral)),
    }
}

fn rope_scaling(keys: &mut Keys, sizes: &Sizes) -> Result<RopeScaling, SpecError> {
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
    Ok(match keys.string(KIND)?.as_deref() {
        Some("none") => RopeScaling::None,
        Some("linear") | None => RopeScaling::linear(factor),
        Some("yarn") => RopeScaling::Yarn(
            Yarn {
                factor,
                original_context: original_context.unwrap_or(sizes.context),
                beta_fast: keys.positive("rope.scaling.yarn_beta_fast")?.unwrap_or(Yarn::BETA_FAST),
                beta_slow: keys.positive("rope.scaling.yarn_beta_slow")?.unwrap_or(Yarn::BETA_SLOW),
                attention_factor: keys.positive("rope.scaling.yarn_attn_factor")?,
            }
            .amplified(keys.positive("rope.scaling.attn_factor")?.unwrap_or(1.0)),
        ),
        Some(other) => {
            return Err(SpecError::unsupported(&keys.full_name(KIND), other, "none, linear, yarn"));
        }
    })
}
