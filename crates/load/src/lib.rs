//! Reads GGUF files and Hugging Face folders into checked, typed weights.
//!
//! Each format has a reader (`gguf`, `safetensors`) that has the model's family turn its
//! keys into a spec. From there on the code is shared: `assemble` finds and checks the tensors.
//! Readers *take* the keys and tensors that they use, so whatever is left at the end is something
//! that we would have ignored, and unless it is known to be harmless it stops the load.
//!
//! This crate is internal to Trefoil: only the `trefoil` crate promises a stable API.

#![forbid(unsafe_code)]

mod assemble;
mod checkpoint;
mod error;
mod files;
mod gguf;
mod limits;
mod options;
mod pooling;
mod repairs;
mod safetensors;
mod sampling;
mod source;
mod text;
mod tl_tiling;

use std::path::PathBuf;

pub use assemble::encoding::{float_decoder, untiled_layout};
pub use assemble::lazy::LazyWeight;
pub use checkpoint::{Checkpoint, TensorSummary};
pub use error::{LoadError, Problem};
pub use gguf::check_outline;
pub use options::LoadOptions;
pub use repairs::Repair;
pub use safetensors::check_config;
pub use sampling::SamplingDefaults;
pub use source::Source;
pub use text::{Text, keys as token_keys, read_tokenizer_json};
pub use tl_tiling::{preset_tiling, tiling_entry};
use trefoil_gguf::Gguf;
use trefoil_model::ModelSpec;
use trefoil_threads::ThreadPool;

use self::source::Located;

/// The form in which a model is stored.
pub enum Origin {
    /// A GGUF file, with all its parts.
    Gguf(Gguf),
    /// A Hugging Face folder.
    Folder(PathBuf),
}

/// Loads a model, and checks all of it. Weights stay in the files' mappings where they can.
pub fn load(source: &Source, options: &LoadOptions) -> Result<Checkpoint, LoadError> {
    load_with(&mut ThreadPool::<()>::single(), source, options)
}

/// As [`load`], but the matrices are scanned and repacked on a pool's threads.
pub fn load_with<S>(
    pool: &mut ThreadPool<S>,
    source: &Source,
    options: &LoadOptions,
) -> Result<Checkpoint, LoadError> {
    let read_weights = |weights, spec: &ModelSpec| assemble::lazy::load_all(pool, weights, spec);
    match source.locate()? {
        Located::Gguf(file) => file.load(options, read_weights),
        Located::Folder(folder) => safetensors::load(&folder, options, read_weights),
    }
}

/// As [`load`], but each matrix is repacked and scanned only by its own [`LazyWeight::load`], and
/// the norms are as stored, however small their gains.
pub fn load_lazy(
    source: &Source,
    options: &LoadOptions,
) -> Result<(Checkpoint<LazyWeight>, Origin), LoadError> {
    let as_stored = |weights, _: &ModelSpec| Ok(weights);
    Ok(match source.locate()? {
        Located::Gguf(file) => (file.load(options, as_stored)?, Origin::Gguf(file.gguf)),
        Located::Folder(folder) => {
            (safetensors::load(&folder, options, as_stored)?, Origin::Folder(folder))
        }
    })
}

/// Loads only a model's tokenizer and template. A vocabulary-only GGUF file will do.
pub fn load_text(source: &Source, options: &LoadOptions) -> Result<Text, LoadError> {
    match source.locate()? {
        Located::Gguf(file) => file.load_text(options),
        Located::Folder(folder) => text::folder::load_text(&folder, options),
    }
}
