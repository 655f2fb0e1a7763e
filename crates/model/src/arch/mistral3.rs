//! Ministral 3, and the text of Mistral Small 3: Llama's block, whose queries grow with each
//! multiple of its original context.

use super::llama::LLAMA;
use crate::error::SpecError;
use crate::family::{Family, Wrapper};
use crate::formats::config::{self, ConfigReader};
use crate::formats::gguf::{GgufReader, ORIGINAL_CONTEXT};
use crate::formats::write::GgufWriter;
use crate::keys::Keys;
use crate::rope::Yarn;
use crate::spec::{ModelSpec, Temperature};

pub(super) const MISTRAL3: Family = Family {
    architecture: "mistral3",
    gguf_names: &["mistral3"],
    model_types: &["ministral3"],
    may_be_rotated: false,
    from_gguf,
    to_gguf,
    from_config,
    config_defaults: &[("num_key_value_heads", 8.0), ("head_dim", 128.0)],
    wrapper: Some(Wrapper {
        model_type: "mistral3",
        prefixes: &[("language_model.", ""), ("model.language_model.", "model.")],
        skipped: &["vision_tower.", "multi_modal_projector."],
    }),
    ..LLAMA
};

fn adjust(mut spec: ModelSpec, scale: Option<f64>, original_context: Option<u64>) -> ModelSpec {
    let period = original_context.map_or(spec.context, |it| it as usize);
    let temperature = scale.map(|scale| Temperature { scale: scale as f32, period });
    spec.attentions_mut().for_each(|attention| attention.temperature = temperature);
    spec
}

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    let mut objects = config.rope_objects()?;
    if objects.iter().all(Option::is_none) && config.keys.peek("rope_theta").is_none() {
        return Err(config.keys.missing("rope_parameters"));
    }
    let mut scale = None;
    let stated = |keys: &Keys| keys.peek(config::ORIGINAL_CONTEXT)?.as_u64().filter(|&it| it > 0);
    let original_context = stated(&config.keys).or(objects.iter().flatten().find_map(stated));
    for keys in objects.iter_mut().flatten() {
        scale = keys.positive_or_zero("llama_4_scaling_beta")?.or(scale);
    }
    Ok(adjust(config.plain_spec_with(objects)?, scale, original_context))
}

fn from_gguf(gguf: &mut GgufReader) -> Result<ModelSpec, SpecError> {
    let keys = &mut gguf.keys;
    let factor = keys.peek("rope.scaling.factor").and_then(|it| it.as_f64()).unwrap_or(1.0);
    if let Some(mscale) = keys.positive_or_zero("rope.scaling.yarn_log_multiplier")? {
        let magnitude = Yarn::magnitude_for(factor, 1.0) / Yarn::magnitude_for(factor, mscale);
        keys.default_to("rope.scaling.yarn_attn_factor", magnitude);
    }
    let scale = keys.positive_or_zero("attention.temperature_scale")?;
    let original_context = keys.peek(ORIGINAL_CONTEXT).and_then(|it| it.as_u64());
    Ok(adjust(gguf.plain_spec()?, scale, original_context))
}

fn to_gguf(spec: &ModelSpec, gguf: &mut GgufWriter) {
    if let Some(Temperature { scale, period }) = spec.first_parts().0.temperature {
        gguf.set("attention.temperature_scale", scale.into());
        gguf.set_size(ORIGINAL_CONTEXT, period);
    }
}
