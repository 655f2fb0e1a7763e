//! The keys that describe a model in a GGUF file, as llama.cpp reads them.

use trefoil_gguf::{Metadata, Value};

use super::gguf::{GENERATES, ORIGINAL_CONTEXT, epsilon_key};
use super::plain::{Blueprint, activation_name};
use crate::experts::ExpertKeys;
use crate::rope::{Rope, RopeScaling, Yarn};
use crate::spec::{LayerSpec, Mixer, ModelSpec};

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
            ("vocab_size", vocabulary),
            ("attention.head_count", attention.heads),
            ("attention.key_length", attention.head_size),
            ("attention.value_length", attention.head_size),
        ];
        let rope_size =
            spec.ropes.first().map(|it| ("rope.dimension_count", 2 * it.frequencies.len()));
        for (key, size) in sizes.into_iter().chain(rope_size) {
            writer.set_size(key, size);
        }
        writer.set_by_layer("feed_forward_length", spec, |layer| layer.main_ffn().width);
        writer.set_by_layer("attention.head_count_kv", spec, |layer| match layer.mixer {
            Mixer::Attention(attention) => attention.kv_heads,
            Mixer::DeltaNet(_) => attention.kv_heads,
            Mixer::ShortConv { .. } => 0,
        });
        if let Some(experts) = spec.layers.iter().find_map(LayerSpec::experts) {
            let ExpertKeys { count, used, width } = ExpertKeys::GGUF;
            writer.set_size(count, experts.count);
            writer.set_size(used, experts.used);
            writer.set_size(width, experts.each.width);
        }
        if let Some(cap) = spec.logit_cap {
            writer.set("final_logit_softcapping", cap.into());
        }
        writer.set(epsilon_key(&blueprint), spec.norm_epsilon.into());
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
        if let Some(rope) = spec.ropes.first() {
            writer.write_rope(rope);
        }
        if let Some(pooling) = spec.pooling {
            writer.set("pooling_type", (pooling as u32).into());
            writer.set("attention.causal", spec.is_causal().into());
            if spec.generates {
                writer.set(GENERATES, true.into());
            }
        }
        writer
    }

    pub(crate) fn set(&mut self, key: &str, value: Value) {
        self.keys.set(key, value);
    }

    pub(crate) fn set_size(&mut self, key: &str, size: usize) {
        self.set(key, (size as u32).into());
    }

    /// Writes one size, or a list if the layers differ.
    fn set_by_layer(&mut self, key: &str, spec: &ModelSpec, size: impl Fn(&LayerSpec) -> usize) {
        let sizes: Vec<_> = spec.layers.iter().map(|layer| size(layer) as u32).collect();
        let are_alike = sizes.iter().all(|&size| size == sizes[0]);
        self.set(key, if are_alike { sizes[0].into() } else { sizes.into() });
    }

    /// Writes the window, and which layers have it.
    pub(crate) fn set_windows(&mut self, spec: &ModelSpec) {
        let window = spec.attentions().find_map(|attention| attention.window);
        self.set_size("attention.sliding_window", window.unwrap_or(spec.context));
        let flags: Vec<_> = spec.attentions().map(|it| it.window.is_some()).collect();
        self.set("attention.sliding_window_pattern", flags.into());
    }

    fn write_rope(&mut self, rope: &Rope) {
        let float = |value: f64| Value::from(value as f32);
        self.set("rope.freq_base", float(rope.base));
        match &rope.scaling {
            // The last two are a tensor, not keys.
            RopeScaling::None | RopeScaling::Llama3 { .. } | RopeScaling::Divisors(_) => {}
            RopeScaling::Long(long) => {
                self.set("rope.scaling.type", "longrope".into());
                self.set_size(ORIGINAL_CONTEXT, long.original_context);
                self.set("rope.scaling.attn_factor", float(long.magnitude));
            }
            RopeScaling::Linear { factor } => {
                self.set("rope.scaling.type", "linear".into());
                self.set("rope.scaling.factor", float(*factor));
            }
            RopeScaling::Yarn(yarn) => {
                self.set("rope.scaling.type", "yarn".into());
                self.set("rope.scaling.factor", float(yarn.factor));
                self.set_size(ORIGINAL_CONTEXT, yarn.original_context);
                if !yarn.truncates {
                    self.set("rope.scaling.yarn_truncate", false.into());
                }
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
