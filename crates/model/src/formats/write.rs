//! The keys that describe a model in a GGUF file, as llama.cpp reads them.

use trefoil_gguf::{Metadata, Value};

use super::plain::{Blueprint, activation_name};
use crate::rope::{Rope, RopeScaling, Yarn};
use crate::spec::ModelSpec;

/// The keys for a model's spec.
pub struct GgufWriter {
    /// The value of `general.architecture`, which starts each key's full name.
    pub architecture: &'static str,
    /// The keys, without that start.
    pub keys: Metadata,
    /// What the user should know: where the file, or llama.cpp, falls short of the model.
    pub notes: Vec<String>,
    /// A part of the model that GGUF cannot express, so that no file should be written.
    pub lacks: Option<&'static str>,
}

impl GgufWriter {
    /// Writes the keys that every family has.
    pub(crate) fn new(blueprint: Blueprint, spec: &ModelSpec, vocabulary: usize) -> Self {
        let architecture = blueprint.architecture;
        let mut writer =
            Self { architecture, keys: Metadata::default(), notes: Vec::new(), lacks: None };
        let (attention, ffn) = spec.first_parts();
        let sizes = [
            ("block_count", spec.layers.len()),
            ("context_length", spec.context),
            ("embedding_length", spec.width),
            ("feed_forward_length", ffn.width),
            ("vocab_size", vocabulary),
            ("attention.head_count", attention.heads),
            ("attention.head_count_kv", attention.kv_heads),
            ("attention.key_length", attention.head_size),
            ("attention.value_length", attention.head_size),
            ("rope.dimension_count", 2 * spec.ropes[0].frequencies.len()),
        ];
        for (key, size) in sizes {
            writer.set(key, (size as u32).into());
        }
        writer.set("attention.layer_norm_rms_epsilon", spec.norm_epsilon.into());
        if ffn.activation != blueprint.activation {
            let name = activation_name(ffn.activation);
            writer.set("hidden_activation", name.into());
            // llama.cpp refuses BitNet's squared-ReLU models by their name, so it cannot misread them.
            if !architecture.starts_with("bitnet") {
                writer.notes.push(format!(
                    "This model's activation is {name}. llama.cpp runs every {architecture} model \
                     with {}, and would answer wrongly.",
                    activation_name(blueprint.activation)
                ));
            }
        }
        writer.write_rope(&spec.ropes[0]);
        writer
    }

    pub(crate) fn set(&mut self, key: &str, value: Value) {
        self.keys.set(key, value);
    }

    fn write_rope(&mut self, rope: &Rope) {
        let float = |value: f64| Value::from(value as f32);
        self.set("rope.freq_base", float(rope.base));
        match &rope.scaling {
            // The last two are a tensor, not keys.
            RopeScaling::None | RopeScaling::Llama3 { .. } | RopeScaling::Divisors(_) => {}
            RopeScaling::Linear { factor } => {
                self.set("rope.scaling.type", "linear".into());
                self.set("rope.scaling.factor", float(*factor));
            }
            RopeScaling::Yarn(yarn) => {
                self.set("rope.scaling.type", "yarn".into());
                self.set("rope.scaling.factor", float(yarn.factor));
                self.set(
                    "rope.scaling.original_context_length",
                    (yarn.original_context as u32).into(),
                );
                if let Some(magnitude) = yarn.attention_factor {
                    // llama.cpp multiplies the usual magnitude by this key.
                    self.set("rope.scaling.attn_factor", float(magnitude / yarn.usual_magnitude()));
                }
                if (yarn.beta_fast, yarn.beta_slow) != (Yarn::BETA_FAST, Yarn::BETA_SLOW) {
                    self.set("rope.scaling.yarn_beta_fast", float(yarn.beta_fast));
                    self.set("rope.scaling.yarn_beta_slow", float(yarn.beta_slow));
                    self.notes.push(
                        "llama.cpp ignores this model's YaRN beta_fast and beta_slow.".into(),
                    );
                }
            }
        }
    }
}
