//! IBM's Granite: Llama's block, with four multipliers.

use super::llama::{self, LLAMA};
use crate::error::SpecError;
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::formats::gguf::GgufReader;
use crate::formats::write::GgufWriter;
use crate::keys::Keys;
use crate::spec::ModelSpec;

pub(super) const GRANITE: Family = Family {
    architecture: "granite",
    gguf_names: &["granite"],
    model_types: &["granite"],
    may_be_rotated: false,
    from_gguf,
    to_gguf,
    from_config,
    ..LLAMA
};

/// Takes the keys of the embedding's scale, the residual scale, and the logits' divisor.
pub(super) fn read_scales(
    spec: &mut ModelSpec,
    keys: &mut Keys,
    names: [&str; 3],
) -> Result<(), SpecError> {
    let scales = [&mut spec.embedding_scale, &mut spec.residual_scale, &mut spec.logit_divisor];
    for (scale, key) in scales.into_iter().zip(names) {
        *scale = keys.positive_or_zero(key)?.map_or(*scale, |found| found as f32);
    }
    Ok(())
}

/// What GGUF calls those three.
pub(super) const GGUF_SCALES: [&str; 3] = ["embedding_scale", "residual_scale", "logit_scale"];

pub(super) fn write_scales(spec: &ModelSpec, gguf: &mut GgufWriter) {
    let scales = [spec.embedding_scale, spec.residual_scale, spec.logit_divisor];
    for (key, scale) in GGUF_SCALES.into_iter().zip(scales) {
        gguf.set(key, scale.into());
    }
}

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    let mut spec = llama::from_config(config)?;
    let names = ["embedding_multiplier", "residual_multiplier", "logits_scaling"];
    read_scales(&mut spec, &mut config.keys, names)?;
    let score_scale = config.keys.positive("attention_multiplier")?.unwrap_or(1.0) as f32;
    spec.attentions_mut().for_each(|attention| attention.score_scale = score_scale);
    Ok(spec)
}

fn from_gguf(gguf: &mut GgufReader) -> Result<ModelSpec, SpecError> {
    let mut spec = gguf.plain_spec()?;
    read_scales(&mut spec, &mut gguf.keys, GGUF_SCALES)?;
    let score_scale = gguf.keys.positive_or_zero("attention.scale")?;
    // For Granite alone, llama.cpp takes this key to say whether there is a RoPE.
    let has_rope = gguf.keys.flag("rope.scaling.finetuned")?.unwrap_or(true);
    for attention in spec.attentions_mut() {
        attention.score_scale = score_scale.map_or(attention.score_scale, |scale| scale as f32);
        attention.rope = has_rope.then_some(0);
    }
    Ok(spec)
}

fn to_gguf(spec: &ModelSpec, gguf: &mut GgufWriter) {
    write_scales(spec, gguf);
    let (attention, _) = spec.first_parts();
    gguf.set("attention.scale", attention.score_scale.into());
    gguf.set("rope.scaling.finetuned", attention.rope.is_some().into());
}
