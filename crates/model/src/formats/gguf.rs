//! The keys of a GGUF file that every family has.

use serde_json::Value;
use trefoil_kernels::RopePairing;

use super::plain::Blueprint;
use super::sizes::{Size, SizeKeys, Sizes};
use crate::error::SpecError;
use crate::experts::{ExpertKeys, Experts};
use crate::family::Family;
use crate::keys::{Keys, equals};
use crate::pooling::Pooling;
use crate::rope::{DEFAULT_BASE, LongRope, Rope, RopeScaling, Yarn};
use crate::spec::ModelSpec;
use crate::tensors::{LONG_ROPE_DIVISORS, OptionalTensors, Presence, ROPE_DIVISORS};

const SIZE_KEYS: SizeKeys = SizeKeys {
    layers: "block_count",
    width: "embedding_length",
    ffn_width: "feed_forward_length",
    expert_width: ExpertKeys::GGUF.width,
    heads: "attention.head_count",
    kv_heads: "attention.head_count_kv",
    head_size: "attention.key_length",
    context: "context_length",
    norm_epsilon: "attention.layer_norm_rms_epsilon",
};

/// Our own key, for a model that pools and has a head too.
pub(crate) const GENERATES: &str = "trefoil.generates";
pub(crate) const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";

/// Keys that llama.cpp reads for every architecture, of features that we lack. With each is a value
/// at which it does nothing.
const NEUTRAL: [(&str, f64); 13] = [
    ("expert_count", 0.0),
    ("expert_used_count", 0.0),
    ("expert_group_count", 0.0),
    ("expert_group_count", 1.0),
    ("expert_group_used_count", 0.0),
    ("expert_group_used_count", 1.0),
    ("nextn_predict_layers", 0.0),
    ("pooling_type", 0.0),
    ("attention.causal", 1.0),
    ("rope.scaling.alpha", 0.0),
    ("rope.scaling.attn_factor", 1.0),
    ("rope.scaling.yarn_ext_factor", 1.0),
    ("rope.scaling.yarn_ext_factor", -1.0),
];

/// The starts of keys that llama.cpp reads only for some architectures, whose families take them.
/// Converters leave them in others' files too, where they mean nothing.
const OF_OTHER_FAMILIES: [&str; 24] = [
    "attention.clamp_kqv",
    "attention.layer_norm_epsilon",
    "attention.max_alibi_bias",
    "attention.rope_pattern",
    "attention.scale",
    "attention.sliding_window",
    "attention.temperature_",
    "attn_logit_softcapping",
    "embedding_scale",
    "expert_feed_forward_length",
    "expert_gating_func",
    "expert_shared_",
    "expert_weights_",
    "final_logit_softcapping",
    "full_attention_interval",
    "leading_dense_block_count",
    "logit_scale",
    "residual_scale",
    "rope.dimension_sections",
    "rope.freq_base_swa",
    "rope.scaling.finetuned",
    "rope.scaling.yarn_",
    "ssm.",
    "use_parallel_residual",
];

/// The keys that start with the architecture's name, part of the way through being read.
pub(crate) struct GgufReader {
    blueprint: Blueprint,
    pairing: RopePairing,
    /// Those not yet taken, without that name.
    pub(crate) keys: Keys,
    pub(crate) sizes: Sizes,
    pub(crate) optional: OptionalTensors,
    /// The tensors that [`Self::ROPE_TENSORS`] names.
    pub(crate) rope_tensors: [Option<Vec<f32>>; 3],
}

impl GgufReader {
    pub(crate) const ROPE_TENSORS: [&str; 3] =
        [ROPE_DIVISORS, LONG_ROPE_DIVISORS[0], LONG_ROPE_DIVISORS[1]];

    pub(crate) fn new(
        family: &Family,
        blueprint: Blueprint,
        mut keys: Keys,
    ) -> Result<Self, SpecError> {
        let norm_epsilon = epsilon_key(&blueprint);
        let mut sizes = Sizes::read(&mut keys, &SizeKeys { norm_epsilon, ..SIZE_KEYS })?;
        if family.has_partial_rope
            && let Some(size) = Size::read(&mut keys, "rope.dimension_count")?
        {
            sizes.limit_rope(size)?;
        }
        // GGUF has no keys for these: the tensors are there or not.
        let optional = OptionalTensors {
            qkv_bias: Presence::Optional,
            output_bias: Presence::Optional,
            ffn_bias: Presence::Optional,
            expert_bias: Presence::Absent,
            full_value: Presence::Required,
            head: Presence::Optional,
            has_input_norms: false,
            positions: Presence::Absent,
        };
        let pairing = family.gguf_pairing;
        let rope_tensors = Default::default();
        let mut reader = Self { blueprint, pairing, keys, sizes, optional, rope_tensors };
        reader.take_head_sizes(&["attention.value_length"])?;
        Ok(reader)
    }

    /// Takes the keys of experts.
    pub(crate) fn experts(&mut self) -> Result<Experts, SpecError> {
        ExpertKeys::GGUF.read(&mut self.keys, &mut self.sizes, self.blueprint.activation)
    }

    /// Takes the keys that make a model an embedder or a reranker.
    pub(crate) fn read_pooling(&mut self, spec: &mut ModelSpec) -> Result<(), SpecError> {
        let wanted = "0 (none), 1 (mean), 2 (first), 3 (last) or 4 (rank)";
        let pooling = self.keys.take_as("pooling_type", wanted, |value| {
            let known = Pooling::ALL.into_iter().find(|&it| equals(value, f64::from(it as u8)));
            (known.is_some() || equals(value, 0.0)).then_some(known)
        })?;
        spec.pooling = pooling.flatten();
        spec.generates &= self.keys.flag(GENERATES)?.unwrap_or(spec.pooling.is_none());
        self.keys.only("attention.causal", f64::from(spec.is_causal()))?;
        // The tensors' own shapes say as much as these.
        self.keys.take("classifier.output_labels");
        self.keys.section("dense_");
        Ok(())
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
        let scaling = self.rope_scaling()?;
        let rope = self.rope("rope.freq_base", scaling)?;
        Ok(self.blueprint.spec(&self.sizes, rope))
    }

    /// Takes a RoPE's base.
    pub(crate) fn rope(&mut self, base_key: &str, scaling: RopeScaling) -> Result<Rope, SpecError> {
        let base = self.keys.positive(base_key)?.unwrap_or(DEFAULT_BASE);
        Rope::new(self.pairing, base, scaling, self.sizes.rope_size.value)
    }

    fn rope_scaling(&mut self) -> Result<RopeScaling, SpecError> {
        const KIND: &str = "rope.scaling.type";
        let Self { keys, sizes, .. } = self;
        // As in llama.cpp, a factor without a type is linear, and a factor of 0 is none.
        let mut factor_in = |key| {
            keys.take_as(key, "a finite number of at least 0", |value| {
                value.as_f64().filter(|&factor| factor >= 0.0)
            })
        };
        let factor = factor_in("rope.scaling.factor")?.or(factor_in("rope.scale_linear")?);
        let factor = factor.filter(|&factor| factor != 0.0).unwrap_or(1.0);
        let original_context = keys.count(ORIGINAL_CONTEXT)?.unwrap_or(sizes.context);
        let kind = keys.string(KIND)?;
        let scaling = match kind.as_deref() {
            Some("none" | "longrope") => RopeScaling::None,
            Some("linear") | None => RopeScaling::linear(factor),
            Some("yarn") => RopeScaling::Yarn(yarn(keys, factor, original_context)?),
            Some(other) => {
                let supported = "none, linear, yarn, longrope";
                return Err(SpecError::unsupported(&keys.full_name(KIND), other, supported));
            }
        };
        let is_long = kind.as_deref() == Some("longrope");
        match (scaling, std::mem::take(&mut self.rope_tensors)) {
            (scaling, [None, None, None]) if !is_long => Ok(scaling),
            (RopeScaling::None, [Some(divisors), None, None]) => {
                Ok(RopeScaling::Divisors(divisors))
            }
            (RopeScaling::None, [None, Some(short), Some(long)]) => {
                let magnitude = keys.positive("rope.scaling.attn_factor")?.unwrap_or(1.0);
                let magnitude = f64::from(magnitude as f32);
                let divisors = [short, long];
                let is_long = false;
                Ok(RopeScaling::Long(LongRope { divisors, original_context, magnitude, is_long }))
            }
            (_, [Some(_), ..]) => Err(SpecError::Inconsistent(format!(
                "tensor {ROPE_DIVISORS:?} cannot be combined with another RoPE scaling"
            ))),
            _ => Err(SpecError::Inconsistent(format!(
                "longrope needs the tensors {LONG_ROPE_DIVISORS:?}, and no other RoPE scaling"
            ))),
        }
    }

    /// Refuses any key that is left, unless it is known to change nothing.
    pub(crate) fn refuse_the_rest(&self) -> Result<(), SpecError> {
        self.keys.finish(|key, value| is_harmless(key, value, &self.sizes))
    }
}

pub(super) fn epsilon_key(blueprint: &Blueprint) -> &'static str {
    if blueprint.has_layer_norms() {
        "attention.layer_norm_epsilon"
    } else {
        SIZE_KEYS.norm_epsilon
    }
}

fn is_harmless(key: &str, value: &Value, sizes: &Sizes) -> bool {
    let neutral = || NEUTRAL.iter().filter(|(name, _)| *name == key);
    match key {
        "embedding_length_out" => equals(value, sizes.width.value as f64),
        "tensor_data_layout" => value == "Meta AI original pth" || value == "reference",
        _ if neutral().next().is_some() => neutral().any(|&(_, neutral)| equals(value, neutral)),
        _ => OF_OTHER_FAMILIES.iter().any(|start| key.starts_with(start)),
    }
}

fn yarn(keys: &mut Keys, factor: f64, original_context: usize) -> Result<Yarn, SpecError> {
    let yarn = Yarn {
        factor,
        original_context,
        beta_fast: keys.positive("rope.scaling.yarn_beta_fast")?.unwrap_or(Yarn::BETA_FAST),
        beta_slow: keys.positive("rope.scaling.yarn_beta_slow")?.unwrap_or(Yarn::BETA_SLOW),
        attention_factor: keys.positive("rope.scaling.yarn_attn_factor")?,
        truncates: keys.flag("rope.scaling.yarn_truncate")?.unwrap_or(true),
        mistaken_factor: None,
    };
    Ok(match keys.positive("rope.scaling.attn_factor")? {
        None | Some(1.0) => yarn.without_cancelling_factor(),
        Some(gain) => yarn.amplified(gain),
    })
}
