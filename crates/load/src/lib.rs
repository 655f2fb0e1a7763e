//! Reads GGUF files and Hugging Face folders into checked, typed weights.
//!
//! Each format has a reader (`gguf`, `safetensors`) that turns its keys into a `plan`. From there on the
//! code is shared: `assemble` finds and checks the tensors. Readers *take* the keys and tensors that
//! they use, so whatever is left at the end is something that we would have ignored, and unless it
//! is known to be harmless it stops the load.
//!
//! This crate is internal to Trefoil: only the `trefoil` crate promises a stable API.

#![forbid(unsafe_code)]

mod architecture;
mod assemble;
mod checkpoint;
mod config;
mod error;
mod files;
mod gguf;
mod limits;
mod names;
mod repairs;
mod rope;
mod safetensors;
mod sampling;
mod settings;
mod shape;
mod source;
mod text;
mod tl_tiling;
mod weights;

pub use assemble::encoding::{float_decoder, untiled_layout};
pub use assemble::lazy::{LazyCheckpoint, LazyWeight, Origin};
pub use checkpoint::{Checkpoint, LoadOptions, TensorSummary};
pub use config::Config;
pub use error::{LoadError, Problem};
pub use repairs::Repair;
pub use rope::{Rope, RopeScaling, Yarn};
pub use sampling::SamplingDefaults;
pub use source::Source;
pub use text::{Text, read_tokenizer_json};
pub use tl_tiling::{preset_tiling, tiling_entry};
pub use weights::{Layer, Linear, Weight, Weights};

use source::Located;

/// Loads a model, and checks all of it. Weights stay in the files' mappings where they can.
pub fn load(source: &Source, options: &LoadOptions) -> Result<Checkpoint, LoadError> {
    match source.locate()? {
        Located::Gguf(file) => file.load(options),
        Located::Folder(folder) => safetensors::load(&folder, options),
    }
}

/// As [`load`], but each matrix is repacked and scanned only by its own [`LazyWeight::load`].
pub fn load_lazy(source: &Source, options: &LoadOptions) -> Result<LazyCheckpoint, LoadError> {
    let (checkpoint, origin) = match source.locate()? {
        Located::Gguf(file) => (file.load(options)?, Origin::Gguf(file.gguf)),
        Located::Folder(folder) => (safetensors::load(&folder, options)?, Origin::Folder(folder)),
    };
    Ok(LazyCheckpoint { checkpoint, origin })
}

/// Loads only a model's tokenizer and template. A vocabulary-only GGUF file will do.
pub fn load_text(source: &Source, options: &LoadOptions) -> Result<Text, LoadError> {
    match source.locate()? {
        Located::Gguf(file) => file.load_text(options),
        Located::Folder(folder) => text::folder::load_text(&folder, options),
    }
}
