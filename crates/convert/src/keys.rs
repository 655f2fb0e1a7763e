//! The keys that describe the file as a whole, around those that the model's family writes.

use trefoil_gguf::{Metadata, Value};
use trefoil_load::{Checkpoint, LazyWeight, SamplingDefaults};
use trefoil_model::{GgufWriter, Linear, Pooled};

use crate::Target;

/// The revision of ggml's block layouts.
const QUANTIZATION_VERSION: u32 = 2;
/// Keys that describe the old file, not its model.
const STALE_KEYS: [&str; 2] = ["general.alignment", "general.quantized_by"];

pub(crate) fn describe(
    own_keys: &GgufWriter,
    defaults: &SamplingDefaults,
    target: Target,
) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", own_keys.architecture);
    metadata.set("general.file_type", target.file_type());
    metadata.set("general.quantization_version", QUANTIZATION_VERSION);
    sampling(defaults, &mut metadata);
    for (key, value) in own_keys.keys.iter() {
        metadata.set(format!("{}.{key}", own_keys.architecture), value.clone());
    }
    metadata
}

/// The sizes of an embedder's or a reranker's own tensors, which llama.cpp wants stated.
pub(crate) fn describe_pooling(
    model: &Checkpoint<LazyWeight>,
    architecture: &str,
    metadata: &mut Metadata,
) {
    if let Some(own) = &model.weights.encoder_embeddings {
        let count = own.token_types.len() / model.spec.width;
        metadata.set("tokenizer.ggml.token_type_count", count as u32);
    }
    for (part, Linear { weight, .. }) in &model.weights.pooled {
        match part {
            Pooled::Dense2 | Pooled::Dense3 => {
                let key = format!("{architecture}.{}_feat", part.names().gguf);
                metadata.set(format!("{key}_in"), weight.cols() as u32);
                metadata.set(format!("{key}_out"), weight.rows() as u32);
            }
            Pooled::Classifier => {
                let labels: Vec<_> =
                    ["yes", "no"].into_iter().take(weight.rows()).map(String::from).collect();
                metadata.set(format!("{architecture}.classifier.output_labels"), labels);
            }
            Pooled::Pooler => {}
        }
    }
}

fn sampling(defaults: &SamplingDefaults, metadata: &mut Metadata) {
    let SamplingDefaults { temperature, top_k, top_p, min_p, repeat_penalty } = *defaults;
    let values = [
        ("temp", temperature.map(Value::from)),
        ("top_k", top_k.map(|k| i32::try_from(k).unwrap_or(i32::MAX).into())),
        ("top_p", top_p.map(Value::from)),
        ("min_p", min_p.map(Value::from)),
        ("penalty_repeat", repeat_penalty.map(Value::from)),
    ];
    for (key, value) in values {
        if let Some(value) = value {
            metadata.set(format!("general.sampling.{key}"), value);
        }
    }
}

/// Keeps an old file's name, licence and the like.
pub(crate) fn carry_over(old: &Metadata, new: &mut Metadata) {
    for (key, value) in old.iter() {
        if key.starts_with("general.") && !STALE_KEYS.contains(&key) && new.value(key).is_none() {
            new.set(key, value.clone());
        }
    }
}
