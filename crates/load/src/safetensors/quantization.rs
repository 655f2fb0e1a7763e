//! What `config.json` says of how the weights are stored.

use serde_json::Value;
use trefoil_model::{Keys, SpecError, all_strings, equals};

use crate::assemble::Storage;

/// Takes the keys that describe the tensors' encoding.
pub(super) fn storage(keys: &mut Keys) -> Result<Storage<'static>, SpecError> {
    // transformers would misread these weights too: MLX's quantized ones, MLX's and nanotron's
    // in adjacent pairs, and Prism's rotated ones.
    keys.finish(|key, value| match key {
        "quantization" => false,
        "rope_traditional" | "rope_interleaved" => equals(value, 0.0),
        _ => !(key.starts_with("prism") || key.contains("hadamard")),
    })?;
    let declared = keys.object("quantization_config")?.map(declared_storage).transpose()?;
    // The 1bitLLM checkpoints hold masters, and have keys of their own to say so.
    let is = |number| move |value: &Value| equals(value, number).then_some(());
    if keys.take_as("weight_bits", "1", is(1.0))?.is_some() {
        keys.take_as("input_bits", "8", is(8.0))?;
        return Ok(declared.unwrap_or(Storage::Masters));
    }
    Ok(declared.unwrap_or(Storage::Floats))
}

fn declared_storage(mut keys: Keys) -> Result<Storage<'static>, SpecError> {
    let mut choice = |key, choices: &[&str], default: Option<&str>| {
        let found = keys.string(key)?.or(default.map(str::to_owned));
        match found.ok_or_else(|| keys.missing(key))? {
            found if choices.contains(&found.as_str()) => Ok(found),
            found => Err(SpecError::unsupported(&keys.full_name(key), &found, &choices.join(", "))),
        }
    };
    if choice("quant_method", &["bitnet", "mxfp4"], None)? == "mxfp4" {
        // Only gpt-oss's experts are stored so, and their tensors' names show it.
        return Ok(Storage::Floats);
    }
    let class = choice("linear_class", &["bitlinear", "autobitlinear"], Some("bitlinear"))?;
    let mode = choice("quantization_mode", &["offline", "online"], Some("offline"))?;
    keys.finish(|key, value| match key {
        "modules_to_not_convert" => all_strings(value, |module| module == "lm_head"),
        "use_rms_norm" => equals(value, 0.0),
        _ => key == "rms_norm_eps",
    })?;
    Ok(match mode.as_str() {
        "online" => Storage::Masters,
        _ => Storage::Packed { scale_divides: class == "bitlinear" },
    })
}
