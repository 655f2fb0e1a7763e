//! Mistral: Llama's block, with an optional sliding window in every layer.

use super::llama::LLAMA;
use crate::error::SpecError;
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::formats::write::GgufWriter;
use crate::spec::ModelSpec;

/// GGUF has no name for it: its files are `llama`.
pub(super) const MISTRAL: Family = Family {
    gguf_names: &[],
    model_types: &["mistral"],
    config_defaults: &[("num_key_value_heads", 8.0), ("sliding_window", 4096.0)],
    // With this key, transformers takes the model for Ministral.
    unimplemented: &[("layer_types", None)],
    from_config,
    to_gguf,
    ..LLAMA
};

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    let window = config.keys.count("sliding_window")?;
    let mut spec = config.plain_spec()?;
    spec.attentions_mut().for_each(|attention| attention.window = window);
    Ok(spec)
}

/// `llama` has no window, so the file is right only for sequences that fit in one.
fn to_gguf(spec: &ModelSpec, gguf: &mut GgufWriter) {
    if let Some(window) = spec.first_parts().0.window.filter(|&window| window < spec.context) {
        if spec.ropes[0].scaling.stretched_context().is_some_and(|context| context > window) {
            gguf.lacks = Some("a sliding window within a context that YaRN stretches");
        }
        gguf.set_size("context_length", window);
        gguf.notes.push(format!(
            "GGUF's llama has no sliding window, so the file's context is that window, {window} \
             tokens. The folder runs with {}.",
            spec.context
        ));
    }
}
