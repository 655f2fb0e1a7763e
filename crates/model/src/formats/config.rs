//! The keys of `config.json` that transformers reads for every family.

use serde_json::{Value, json};
use trefoil_kernels::RopePairing;

use super::pattern::each_layer;
use super::plain::{Blueprint, window_is_open};
use super::sizes::{Size, SizeKeys, Sizes};
use crate::error::SpecError;
use crate::experts::{ExpertKeys, Experts};
use crate::keys::{Keys, all_strings, equals};
use crate::rope::{DEFAULT_BASE, LongRope, Rope, RopeScaling, Yarn};
use crate::spec::ModelSpec;
use crate::tensors::{OptionalTensors, Presence};

const SIZE_KEYS: SizeKeys = SizeKeys {
    layers: "num_hidden_layers",
    width: "hidden_size",
    ffn_width: "intermediate_size",
    expert_width: ExpertKeys::CONFIG.width,
    heads: "num_attention_heads",
    kv_heads: "num_key_value_heads",
    head_size: "head_dim",
    context: "max_position_embeddings",
    norm_epsilon: "rms_norm_eps",
};

pub(crate) const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";

/// The key of a feature that we lack, with the value at which it does nothing, if it has one.
pub(crate) type Unimplemented = (&'static str, Option<f64>);

/// Those that transformers' masks, caches and RoPE read, whatever the family.
const UNIMPLEMENTED: [Unimplemented; 3] = [
    ("partial_rotary_factor", Some(1.0)),
    ("is_causal", Some(1.0)),
    ("num_kv_shared_layers", Some(0.0)),
];

/// A `config.json`, part of the way through being read.
pub(crate) struct ConfigReader {
    pub(crate) blueprint: Blueprint,
    pub(crate) model_type: String,
    /// Those not yet taken.
    pub(crate) keys: Keys,
    pub(crate) sizes: Sizes,
    pub(crate) optional: OptionalTensors,
}

impl ConfigReader {
    pub(crate) fn new(
        blueprint: Blueprint,
        model_type: String,
        mut keys: Keys,
    ) -> Result<Self, SpecError> {
        let norm_epsilon =
            if blueprint.has_layer_norms() { "layer_norm_eps" } else { SIZE_KEYS.norm_epsilon };
        let sizes = Sizes::read(&mut keys, &SizeKeys { norm_epsilon, ..SIZE_KEYS })?;
        let optional = OptionalTensors {
            qkv_bias: Presence::Absent,
            output_bias: Presence::Absent,
            ffn_bias: Presence::Absent,
            expert_bias: Presence::Absent,
            full_value: Presence::Required,
            has_input_norms: false,
            positions: Presence::Absent,
            head: match keys.flag("tie_word_embeddings")? {
                Some(false) => Presence::Required,
                _ => Presence::Optional,
            },
        };
        Ok(Self { blueprint, model_type, keys, sizes, optional })
    }

    /// Layers that are all alike, with the activation and the RoPE that the usual keys give.
    pub(crate) fn plain_spec(&mut self) -> Result<ModelSpec, SpecError> {
        let objects = self.rope_objects()?;
        self.plain_spec_with(objects)
    }

    /// Takes the objects that may describe the RoPE.
    pub(crate) fn rope_objects(&mut self) -> Result<[Option<Keys>; 2], SpecError> {
        Ok([self.keys.object("rope_parameters")?, self.keys.object("rope_scaling")?])
    }

    /// As [`Self::plain_spec`], for a family that has taken keys of its own from those objects.
    pub(crate) fn plain_spec_with(
        &mut self,
        mut objects: [Option<Keys>; 2],
    ) -> Result<ModelSpec, SpecError> {
        let base = self.keys.positive("rope_theta")?.unwrap_or(DEFAULT_BASE);
        // Stated beside the other keys, it overrides what is stated with the scaling.
        if let Some(context) = self.keys.count_or_zero(ORIGINAL_CONTEXT)? {
            for keys in objects.iter_mut().flatten() {
                keys.take(ORIGINAL_CONTEXT);
                keys.default_to(ORIGINAL_CONTEXT, context);
            }
        }
        let rope = self.rope(base, objects)?;
        self.spec("hidden_act", rope)
    }

    /// Layers that are all alike, for a family with keys of its own for these two.
    pub(crate) fn spec(
        &mut self,
        activation_key: &str,
        rope: Rope,
    ) -> Result<ModelSpec, SpecError> {
        self.blueprint.read_activation(&mut self.keys, activation_key)?;
        Ok(self.blueprint.spec(&self.sizes, rope))
    }

    /// The RoPE that these objects describe. transformers 5 has `rope_parameters` where 4 has
    /// `rope_theta` and `rope_scaling`, and a file may have both.
    pub(crate) fn rope(
        &self,
        mut base: f64,
        objects: impl IntoIterator<Item = Option<Keys>>,
    ) -> Result<Rope, SpecError> {
        let mut scaling = RopeScaling::None;
        for mut keys in objects.into_iter().flatten() {
            base = keys.positive("rope_theta")?.unwrap_or(base);
            let original_context = keys.count(ORIGINAL_CONTEXT)?.unwrap_or(self.sizes.context);
            match rope_scaling(keys, original_context, &self.sizes)? {
                RopeScaling::None => {}
                found if scaling == RopeScaling::None || scaling == found => scaling = found,
                _ => {
                    let message = "rope_parameters and rope_scaling give different scalings";
                    return Err(SpecError::Inconsistent(message.to_owned()));
                }
            }
        }
        Rope::new(RopePairing::HalfSplit, base, scaling, self.sizes.rope_size.value)
    }

    /// Takes `partial_rotary_factor`, wherever it stands: the share of a head that RoPE turns.
    pub(crate) fn read_partial_rope(
        &mut self,
        objects: &mut [Option<Keys>; 2],
    ) -> Result<(), SpecError> {
        let mut share = self.keys.positive("partial_rotary_factor")?.unwrap_or(1.0);
        for keys in objects.iter_mut().flatten() {
            share = keys.positive("partial_rotary_factor")?.unwrap_or(share);
        }
        let Size { value, origin } = &self.sizes.head_size;
        let origin = format!("{origin} x partial_rotary_factor");
        self.sizes.limit_rope(Size { value: (*value as f64 * share) as usize, origin })
    }

    /// Takes `architectures` if each of its classes has this ending, and says whether it did.
    pub(crate) fn take_class(&mut self, ending: &str) -> bool {
        let has_ending = |class: &Value| class.as_str().is_some_and(|it| it.ends_with(ending));
        let classes = self.keys.peek("architectures").and_then(Value::as_array);
        let matches = classes.is_some_and(|all| !all.is_empty() && all.iter().all(has_ending));
        matches && self.keys.take("architectures").is_some()
    }

    /// Takes the usual keys of experts.
    pub(crate) fn experts(&mut self) -> Result<Experts, SpecError> {
        ExpertKeys::CONFIG.read(&mut self.keys, &mut self.sizes, self.blueprint.activation)
    }

    /// Takes the key that gives all four of attention's projections a bias.
    pub(crate) fn read_attention_bias(&mut self) -> Result<(), SpecError> {
        let presence = Presence::declared(self.keys.flag("attention_bias")? == Some(true));
        self.optional.qkv_bias = presence;
        self.optional.output_bias = presence;
        Ok(())
    }

    /// Takes `sliding_window` if Qwen's keys turn it off, or spare every layer. Models that were
    /// made from Qwen's have those keys too. A window that is on is left, to be refused.
    pub(crate) fn drop_unused_window(&mut self, is_on_by_default: bool) -> Result<(), SpecError> {
        let spared = self.keys.take("max_window_layers").and_then(|layers| layers.as_u64());
        let is_on = self.keys.flag("use_sliding_window")?.unwrap_or(is_on_by_default)
            && spared.is_none_or(|spared| spared < self.sizes.layers.value as u64);
        if !is_on {
            self.keys.take("sliding_window");
        }
        Ok(())
    }

    /// Refuses a key that is left, if transformers would act on it. Others pass: every trainer
    /// leaves some, and transformers ignores them too.
    pub(crate) fn refuse_unimplemented(&self, own: &[Unimplemented]) -> Result<(), SpecError> {
        let lacked = |key: &str| UNIMPLEMENTED.iter().chain(own).find(|(name, _)| *name == key);
        self.keys.finish(|key, value| match (key, lacked(key)) {
            (_, Some((_, neutral))) => neutral.is_some_and(|neutral| equals(value, neutral)),
            ("sliding_window" | "attention_chunk_size", _) => {
                window_is_open(value, self.sizes.context)
            }
            ("layer_types", _) => all_strings(value, |kind| kind == "full_attention"),
            ("per_layer_config", _) => *value == json!({}) || *value == json!([]),
            // Classifiers and embedding models share a `model_type` with the language model.
            ("architectures", _) => all_strings(value, |class| class.ends_with("ForCausalLM")),
            _ => true,
        })
    }
}

fn rope_scaling(
    mut keys: Keys,
    original_context: usize,
    sizes: &Sizes,
) -> Result<RopeScaling, SpecError> {
    let kind = keys.string("rope_type")?.or(keys.string("type")?);
    let scaling = match kind.as_deref() {
        None | Some("default") => RopeScaling::None,
        Some("linear") => RopeScaling::linear(keys.require("factor", Keys::positive)?),
        Some("llama3") => RopeScaling::Llama3 {
            factor: keys.require("factor", Keys::positive)?,
            low_turns: keys.require("low_freq_factor", Keys::positive)?,
            high_turns: keys.require("high_freq_factor", Keys::positive)?,
            original_context,
        },
        Some("yarn") => RopeScaling::Yarn(yarn(&mut keys, original_context)?),
        Some("longrope" | "su") => {
            RopeScaling::Long(long_rope(&mut keys, original_context, sizes)?)
        }
        Some("proportional") => {
            // The other pairs stand still. This is how GGUF says so.
            let share = keys.positive("partial_rotary_factor")?.unwrap_or(1.0);
            let pairs = sizes.rope_size.value / 2;
            let turning = (share * pairs as f64) as usize;
            RopeScaling::Divisors(
                (0..pairs).map(|i| if i < turning { 1.0 } else { 1e30 }).collect(),
            )
        }
        Some(other) => {
            let supported = "default, linear, llama3, yarn, longrope, proportional";
            return Err(SpecError::unsupported("the RoPE type", other, supported));
        }
    };
    keys.finish(|key, value| match key {
        "factor" | "partial_rotary_factor" | "truncate" => equals(value, 1.0),
        // transformers reads none of these.
        _ => ["finetuned", "attn_factor", "max_position_embeddings"].contains(&key),
    })?;
    Ok(scaling)
}

fn yarn(keys: &mut Keys, original_context: usize) -> Result<Yarn, SpecError> {
    let factor = keys.require("factor", Keys::positive)?;
    let mscales = keys.positive_or_zero("mscale")?.zip(keys.positive_or_zero("mscale_all_dim")?);
    let ratio = mscales
        .map(|(own, all)| Yarn::magnitude_for(factor, own) / Yarn::magnitude_for(factor, all));
    Ok(Yarn {
        factor,
        original_context,
        beta_fast: keys.positive("beta_fast")?.unwrap_or(Yarn::BETA_FAST),
        beta_slow: keys.positive("beta_slow")?.unwrap_or(Yarn::BETA_SLOW),
        attention_factor: keys.positive("attention_factor")?.or(ratio),
        truncates: keys.flag("truncate")?.unwrap_or(true),
        mistaken_factor: None,
    })
}

fn long_rope(
    keys: &mut Keys,
    original_context: usize,
    sizes: &Sizes,
) -> Result<LongRope, SpecError> {
    let pairs = sizes.rope_size.value / 2;
    let wanted = format!("a list of {pairs} numbers, half of {}", sizes.rope_size.origin);
    let number = |it: &Value| Some(it.as_f64()? as f32).filter(|number| number.is_finite());
    let mut list = |key| {
        let found = keys.take_as(key, &wanted, |list| each_layer(list, pairs, number))?;
        found.ok_or_else(|| keys.missing(key))
    };
    let divisors = [list("short_factor")?, list("long_factor")?];
    let original = original_context.max(2) as f64;
    let factor = keys.positive("factor")?.unwrap_or(sizes.context as f64 / original);
    let usual = libm::sqrt(1.0 + libm::log(factor.max(1.0)) / libm::log(original));
    // GGUF keeps it in an f32, and both formats are to give the same bits.
    let magnitude = keys.positive("attention_factor")?.unwrap_or(usual);
    let magnitude = f64::from(magnitude as f32);
    Ok(LongRope { divisors, original_context, magnitude, is_long: false })
}
