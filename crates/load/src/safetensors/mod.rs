//! Models in Hugging Face folders.

mod config;
mod modules;
mod quantization;
mod shards;

use std::path::Path;

use trefoil_gguf::MAX_TENSORS;
use trefoil_model::{Family, ModelSpec, SpecError, Weights};

use self::config::Config;
pub use self::config::check_config;
pub(crate) use self::shards::has_weights;
use crate::assemble::lazy::LazyWeight;
use crate::assemble::stored::Stored;
use crate::assemble::{Storage, assemble};
use crate::checkpoint::{Checkpoint, Opened, TensorSummary};
use crate::error::{At, LoadError, Problem};
use crate::files::{self, CONFIG, GENERATION_CONFIG};
use crate::options::LoadOptions;
use crate::sampling::SamplingDefaults;
use crate::tl_tiling::KernelConfig;
use crate::{pooling, text};

pub(crate) fn load<W>(
    folder: &Path,
    options: &LoadOptions,
    read_weights: impl FnOnce(Weights<LazyWeight>, &ModelSpec) -> Result<Weights<W>, Problem>,
) -> Result<Checkpoint<W>, LoadError> {
    if !has_weights(folder) {
        return Err(without_weights(&files::names_in(folder)?).at(folder));
    }
    // A folder has no use for it, but a bad one is an error all the same.
    KernelConfig::given(options)?;
    let Config { mut model, mut storage, metadata } = Config::read(folder)?;
    let family = model.family;
    let sampling = sampling(&folder.join(GENERATION_CONFIG))?;

    let path = folder.join(CONFIG);
    let mut files = vec![(path.clone(), trefoil_files::map(&path)?)];
    let mut tensors = Vec::new();
    for path in shards::paths(folder)? {
        let bytes = trefoil_files::map(&path)?;
        tensors.extend(shards::tensors(&bytes).at(&path)?);
        files.push((path, bytes));
        Problem::limit("tensors", tensors.len(), MAX_TENSORS as usize).at(folder)?;
    }
    let summaries = tensors.iter().map(|tensor| summary(tensor, family)).collect();
    // Old checkpoints saved these. transformers too works them out afresh.
    let derived = [".rotary_emb.inv_freq", "embeddings.position_ids"];
    tensors.retain(|tensor| !derived.iter().any(|ending| tensor.name.ends_with(ending)));

    let mut repairs = Vec::new();
    if family.may_pool {
        repairs = modules::apply(folder, &mut model.spec, &mut tensors, &mut files)?;
    }
    repairs.extend(pooling::settle(&mut model, &tensors).at(folder)?);
    // BitNet-embedding's folders hold masters, whether or not they say so.
    if model.optional.has_input_norms && matches!(storage, Storage::Floats) {
        storage = Storage::Masters;
    }

    let opened = Opened {
        family,
        weights: assemble(&model, storage, tensors).at(folder)?,
        spec: model.spec,
        sampling,
        repairs,
        files,
        metadata,
        tensors: summaries,
    };
    opened.finish(folder, || text::folder::load_text(folder, options), read_weights)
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
        SpecError::Inconsistent(format!("has shards, but not their {}", shards::INDEX)).into()
    } else if names.iter().any(is_pickle) {
        Problem::OnlyPickles
    } else {
        Problem::NoModel
    }
}

fn sampling(path: &Path) -> Result<SamplingDefaults, LoadError> {
    let mut keys = files::read_optional_keys(path)?;
    let mut sampling =
        SamplingDefaults::read(&mut keys, "temperature", "repetition_penalty").at(path)?;
    if keys.flag("do_sample").at(path)? == Some(false) {
        sampling.temperature = Some(0.0);
    }
    Ok(sampling)
}

fn summary(tensor: &Stored, family: &Family) -> TensorSummary {
    TensorSummary {
        name: tensor.name.clone(),
        type_name: tensor.encoding.to_string(),
        shape: tensor.shape.clone(),
        bytes: tensor.data.len(),
        skipped: family.usual_name(&tensor.name).is_none(),
    }
}
