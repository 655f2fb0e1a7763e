//! Models in Hugging Face folders.

mod keys;
mod shards;

use std::path::Path;

use trefoil_gguf::MAX_TENSORS;

use crate::assemble::assemble;
use crate::assemble::lazy::Form;
use crate::assemble::stored::Stored;
use crate::error::At;
use crate::files::{CONFIG, GENERATION_CONFIG};
use crate::settings::Settings;
use crate::tl_tiling::KernelConfig;
use crate::{Checkpoint, LoadError, LoadOptions, Problem, SamplingDefaults, TensorSummary};
use crate::{files, text};
use keys::Model;

pub(crate) use shards::has_weights;

pub(crate) fn load<W: Form>(
    folder: &Path,
    options: &LoadOptions,
) -> Result<Checkpoint<W>, LoadError> {
    if !has_weights(folder) {
        return Err(without_weights(&files::names_in(folder)?).at(folder));
    }
    KernelConfig::given(options)?;
    let path = folder.join(CONFIG);
    let keys = Settings::read(&path)?;
    let metadata = keys.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
    let Model { plan, activation, rope } = Model::read(keys).at(&path)?;
    let sampling = sampling(&folder.join(GENERATION_CONFIG))?;

    let mut files = vec![(path.clone(), trefoil_files::map(&path)?)];
    let mut tensors = Vec::new();
    for path in shards::paths(folder)? {
        let bytes = trefoil_files::map(&path)?;
        tensors.extend(shards::tensors(&bytes).at(&path)?);
        files.push((path, bytes));
        Problem::limit("tensors", tensors.len(), MAX_TENSORS as usize).at(folder)?;
    }
    let summaries = tensors.iter().map(summary).collect();
    // Old checkpoints saved RoPE's frequencies. transformers too works them out afresh.
    tensors.retain(|tensor| !tensor.name.ends_with(".rotary_emb.inv_freq"));

    let (text, weights, repacked_bytes) = text::beside_weights(
        folder,
        || text::folder::load_text(folder, options),
        || assemble::<W>(&plan, tensors),
    )?;
    let rows = weights.embedding.row_count();
    let config = plan.shape.config(plan.architecture.name, rows, activation, rope);
    Ok(Checkpoint {
        sampling: sampling.or_known(&config),
        config,
        weights,
        text,
        repairs: Vec::new(),
        files,
        metadata,
        tensors: summaries,
        repacked_bytes,
    })
}

/// What a folder with these files is, given that it has no weights that we can read.
fn without_weights(names: &[String]) -> Problem {
    let is_pickle = |name: &String| {
        (name.starts_with("pytorch_model") && name.ends_with(".bin"))
            || name.ends_with(".pt")
            || name.ends_with(".pth")
    };
    if names.iter().any(|name| name == "adapter_config.json") {
        Problem::Adapter
    } else if names.iter().any(|name| name.starts_with("model-") && name.ends_with(".safetensors"))
    {
        Problem::Inconsistent(format!("has shards, but not their {}", shards::INDEX))
    } else if names.iter().any(is_pickle) {
        Problem::OnlyPickles
    } else {
        Problem::NoModel
    }
}

fn sampling(path: &Path) -> Result<SamplingDefaults, LoadError> {
    let mut keys = Settings::read_optional(path)?;
    let mut sampling =
        SamplingDefaults::read(&mut keys, "temperature", "repetition_penalty").at(path)?;
    if keys.flag("do_sample").at(path)? == Some(false) {
        sampling.temperature = Some(0.0);
    }
    Ok(sampling)
}

fn summary(tensor: &Stored) -> TensorSummary {
    TensorSummary {
        name: tensor.name.clone(),
        type_name: tensor.encoding.to_string(),
        shape: tensor.shape.clone(),
        bytes: tensor.data.len(),
    }
}
