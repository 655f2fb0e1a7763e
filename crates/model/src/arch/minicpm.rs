//! MiniCPM, and the ternary BitCPM: Llama's block, with three of Granite's multipliers.

use super::granite::{GGUF_SCALES, read_scales, write_scales};
use super::llama::{self, LLAMA};
use crate::error::SpecError;
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::formats::gguf::GgufReader;
use crate::keys::Keys;
use crate::spec::ModelSpec;

pub(super) const MINICPM: Family = Family {
    architecture: "minicpm",
    gguf_names: &["minicpm"],
    model_types: &["minicpm"],
    may_be_rotated: false,
    from_gguf,
    to_gguf: write_scales,
    from_config,
    ..LLAMA
};

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    let mut spec = llama::from_config(config)?;
    let mut number = |key| config.keys.require(key, Keys::positive);
    spec.embedding_scale = number("scale_emb")? as f32;
    spec.residual_scale = (number("scale_depth")? / (spec.layers.len() as f64).sqrt()) as f32;
    spec.logit_divisor = (spec.width as f64 / number("dim_model_base")?) as f32;
    Ok(spec)
}

fn from_gguf(gguf: &mut GgufReader) -> Result<ModelSpec, SpecError> {
    let mut spec = gguf.plain_spec()?;
    // Early files lack the keys. The published models all have these values.
    spec.embedding_scale = 12.0;
    spec.residual_scale = 1.4 / (spec.layers.len() as f32).sqrt();
    spec.logit_divisor = spec.width as f32 / 256.0;
    read_scales(&mut spec, &mut gguf.keys, GGUF_SCALES)?;
    Ok(spec)
}
