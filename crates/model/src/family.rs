//! What a file in `arch/` declares, and how a model's keys are read with it.

use trefoil_kernels::{Activation, RopePairing};

use crate::error::SpecError;
use crate::formats::config::{ConfigReader, Unimplemented};
use crate::formats::gguf::GgufReader;
use crate::formats::plain::Blueprint;
use crate::formats::sizes::{Size, Sizes};
use crate::formats::write::GgufWriter;
use crate::keys::{Keys, all_strings};
use crate::spec::ModelSpec;
use crate::tensors::{BLOCK, FINAL_NORM, Fused, Names, OptionalTensors, Role, TENSORS, TensorSpec};

/// All that sets one family of models apart. Each starts from `Family::PLAIN`.
#[derive(Debug)]
pub struct Family {
    /// The name under which `convert` writes it.
    pub(crate) architecture: &'static str,
    /// The values of `general.architecture` that mean it.
    pub(crate) gguf_names: &'static [&'static str],
    /// The values of `model_type` that mean it.
    pub(crate) model_types: &'static [&'static str],
    /// The gate's function, unless a key names another.
    pub(crate) activation: Activation,
    /// See [`crate::LayerSpec::extras`].
    pub(crate) extras: &'static [Role],
    /// Names that replace those in [`crate::TENSORS`].
    pub(crate) renamed: &'static [(Role, Names)],
    /// The norm after the last layer.
    pub final_norm: Names,
    /// Whether its files may be those of an embedder or a reranker.
    pub may_pool: bool,
    /// Projections that its files always join, besides those that any may: [`crate::FUSED`].
    pub fused: &'static [Fused],

    /// The pairing for which a GGUF file's Q and K are ordered. Safetensors are always half-split.
    pub gguf_pairing: RopePairing,
    /// Whether `rope.dimension_count` may be less than the head size.
    pub(crate) has_partial_rope: bool,
    /// Whether its GGUF files may have a [`crate::Hadamard`] rotation.
    pub may_be_rotated: bool,
    /// Takes the keys that it implements. Any other that may matter then stops the load.
    pub(crate) from_gguf: fn(&mut GgufReader) -> Result<ModelSpec, SpecError>,
    /// Writes what `from_gguf` reads beyond the usual keys.
    pub(crate) to_gguf: fn(&ModelSpec, &mut GgufWriter),

    /// Takes the keys of `config.json` that it implements.
    pub(crate) from_config: fn(&mut ConfigReader) -> Result<ModelSpec, SpecError>,
    /// Its own names for keys, each with the usual one.
    pub(crate) config_aliases: &'static [(&'static str, &'static str)],
    /// The numbers that transformers uses for keys that are absent.
    pub(crate) config_defaults: &'static [(&'static str, f64)],
    /// The keys that transformers reads for this family alone, and that we do not implement.
    pub(crate) unimplemented: &'static [Unimplemented],
    /// Whether safetensors hold each norm's gain minus one, but for [`Role::DeltaNorm`].
    pub stores_gains_minus_one: bool,
    /// Starts of safetensors' names, each with what it stands for. They are replaced in turn.
    pub(crate) prefixes: &'static [(&'static str, &'static str)],
    /// What safetensors call a layer's experts.
    pub experts_module: &'static str,
    /// Whether safetensors keep experts as gpt-oss does: gate and up take turns, and floats are
    /// transposed.
    pub interleaves_experts: bool,
    /// The multimodal model whose text part this family is, if there is one.
    pub(crate) wrapper: Option<Wrapper>,
}

/// A multimodal model, which keeps its language model's keys in `text_config`.
#[derive(Debug)]
pub(crate) struct Wrapper {
    pub(crate) model_type: &'static str,
    /// The starts of the language model's tensor names, each with what it stands for.
    pub(crate) prefixes: &'static [(&'static str, &'static str)],
    /// The modules that are not run: those for images and sound, and those that guess later tokens.
    pub(crate) skipped: &'static [&'static str],
}

impl Wrapper {
    /// The name that a tensor would have in the language model alone, if it is part of that.
    fn text_name(&self, name: &str) -> Option<String> {
        let module = name.strip_prefix("model.").unwrap_or(name);
        if self.skipped.iter().any(|skipped| module.starts_with(skipped)) {
            return None;
        }
        let unwrapped = self.prefixes.iter().find_map(|(prefix, replacement)| {
            Some(format!("{replacement}{}", name.strip_prefix(prefix)?))
        });
        Some(unwrapped.unwrap_or_else(|| name.to_owned()))
    }
}

/// What a model's keys say.
pub struct Description {
    /// Its family.
    pub family: &'static Family,
    /// What it computes.
    pub spec: ModelSpec,
    /// The keys that its sizes came from.
    pub sizes: Sizes,
    /// Its biases and its head.
    pub optional: OptionalTensors,
}

impl Description {
    /// Whether a GGUF tensor belongs to a block that only guesses later tokens.
    pub fn is_in_mtp_block(&self, name: &str) -> bool {
        let index = name.strip_prefix(BLOCK.gguf).and_then(|rest| rest.split('.').nth(1));
        let layers = self.spec.layers.len();
        let blocks = layers..layers + self.sizes.mtp_blocks;
        index.and_then(|index| index.parse().ok()).is_some_and(|index| blocks.contains(&index))
    }
}

impl Family {
    /// Llama's layer, with the usual keys and names, but with half-split pairing in GGUF.
    pub(crate) const PLAIN: Self = Self {
        architecture: "",
        gguf_names: &[],
        model_types: &[],
        activation: Activation::Silu,
        extras: &[],
        gguf_pairing: RopePairing::HalfSplit,
        may_be_rotated: false,
        from_gguf: GgufReader::plain_spec,
        to_gguf: |_, _| {},
        from_config: ConfigReader::plain_spec,
        config_defaults: &[],
        unimplemented: &[],
        renamed: &[],
        final_norm: FINAL_NORM,
        may_pool: false,
        prefixes: &[],
        fused: &[],
        has_partial_rope: false,
        config_aliases: &[],
        experts_module: "mlp.experts",
        interleaves_experts: false,
        stores_gains_minus_one: false,
        wrapper: None,
    };

    /// A model that was saved without its head has no `model.` before its tensors' names.
    pub(crate) const HEADLESS: &[(&str, &str)] = &[
        ("embed_tokens.", "model.embed_tokens."),
        ("layers.", "model.layers."),
        ("norm.", "model.norm."),
    ];

    /// The name by which a tensor in safetensors is looked up, unless it is of a part that is not run.
    pub fn usual_name(&self, name: &str) -> Option<String> {
        let own = self.wrapper.as_ref().map_or(Some(name.to_owned()), |it| it.text_name(name))?;
        Some(self.prefixes.iter().fold(own, |name, (prefix, replacement)| {
            name.strip_prefix(prefix).map(|rest| format!("{replacement}{rest}")).unwrap_or(name)
        }))
    }

    /// What this family calls a tensor.
    pub fn names(&self, tensor: &TensorSpec) -> Names {
        let renamed = self.renamed.iter().find(|(role, _)| *role == tensor.role);
        renamed.map_or(tensor.names, |&(_, names)| names)
    }

    /// The same, of the tensor with this role.
    pub fn names_of(&self, role: Role) -> Names {
        self.names(TENSORS.iter().find(|tensor| tensor.role == role).expect("a role has a tensor"))
    }

    /// Reads the keys of a GGUF file that start with its architecture's name. `take_vector` finds
    /// a tensor of RoPE's, given its name and its length.
    pub fn read_gguf<E: From<SpecError>>(
        &'static self,
        architecture: &'static str,
        keys: Keys,
        mut take_vector: impl FnMut(&str, &Size) -> Result<Option<Vec<f32>>, E>,
    ) -> Result<Description, E> {
        let mut reader = GgufReader::new(self, self.blueprint(architecture), keys)?;
        let Size { value, origin } = &reader.sizes.rope_size;
        let pairs = Size { value: value / 2, origin: format!("half of {origin}") };
        for (tensor, name) in reader.rope_tensors.iter_mut().zip(GgufReader::ROPE_TENSORS) {
            *tensor = take_vector(name, &pairs)?;
        }
        let mut spec = (self.from_gguf)(&mut reader)?;
        if self.may_pool {
            reader.read_pooling(&mut spec)?;
        }
        reader.refuse_the_rest()?;
        Ok(self.describe(spec, reader.sizes, reader.optional)?)
    }

    fn describe(
        &'static self,
        spec: ModelSpec,
        sizes: Sizes,
        optional: OptionalTensors,
    ) -> Result<Description, SpecError> {
        if spec.attentions().next().is_none() {
            return Err(SpecError::Inconsistent("none of its layers has attention".to_owned()));
        }
        if spec.attentions().any(|attention| attention.kv_heads == 0) {
            let message = format!("{} gives a layer of attention no head", sizes.kv_heads.origin);
            return Err(SpecError::Inconsistent(message));
        }
        Ok(Description { family: self, spec, sizes, optional })
    }

    /// Reads a `config.json`.
    pub fn read_config(&'static self, mut keys: Keys) -> Result<Description, SpecError> {
        let model_type = keys.require("model_type", Keys::string)?;
        if self.wrapper.as_ref().is_some_and(|wrapper| wrapper.model_type == model_type) {
            // It is the outer model that has the head.
            let writes = |class: &str| class.ends_with("Generation") || class.ends_with("CausalLM");
            let wanted = "a model that writes text";
            keys.take_as("architectures", wanted, |list| all_strings(list, writes).then_some(()))?;
            let tied = keys.flag("tie_word_embeddings")?;
            keys = keys.require("text_config", Keys::object)?;
            let inner = keys.flag("tie_word_embeddings")?;
            keys.default_to("tie_word_embeddings", tied.or(inner));
        }
        for &(own, usual) in self.config_aliases {
            if let Some(value) = keys.take(own) {
                keys.take(usual);
                keys.default_to(usual, value);
            }
        }
        for &(key, value) in self.config_defaults {
            // A count must be written without a fraction.
            match value.fract() == 0.0 {
                true => keys.default_to(key, value as u64),
                false => keys.default_to(key, value),
            }
        }
        let mut reader = ConfigReader::new(self.blueprint(self.architecture), model_type, keys)?;
        let mut spec = (self.from_config)(&mut reader)?;
        if self.may_pool && reader.take_class("Model") {
            spec.generates = false;
        }
        reader.refuse_unimplemented(self.unimplemented)?;
        self.describe(spec, reader.sizes, reader.optional)
    }

    /// The keys that describe `spec` in a GGUF file.
    pub fn write_gguf(&self, spec: &ModelSpec, vocabulary: usize) -> GgufWriter {
        let mut writer = GgufWriter::new(self.blueprint(spec.architecture), spec, vocabulary);
        (self.to_gguf)(spec, &mut writer);
        writer
    }

    fn blueprint(&self, architecture: &'static str) -> Blueprint {
        Blueprint { architecture, activation: self.activation, extras: self.extras }
    }
}
