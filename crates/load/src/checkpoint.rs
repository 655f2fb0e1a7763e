//! A loaded model.

use std::path::PathBuf;

use bytes::Bytes;

use crate::{Config, Repair, SamplingDefaults, Text, Weight, Weights};

/// Files that replace or complete the model's own.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// A `tokenizer.json`, or a folder that holds one.
    pub tokenizer: Option<PathBuf>,
    /// bitnet.cpp's `kernel_config.ini`, for TL1 and TL2 files that do not record their tiling.
    pub kernel_config: Option<PathBuf>,
}

/// All that a model's files say.
pub struct Checkpoint<W = Weight> {
    /// Its shape and arithmetic.
    pub config: Config,
    /// Its weights.
    pub weights: Weights<W>,
    /// Its tokenizer, template and special tokens.
    pub text: Text,
    /// How its makers would sample from it.
    pub sampling: SamplingDefaults,
    /// Where we do not follow its metadata.
    pub repairs: Vec<Repair>,
    /// Every file that decides the logits, in a fixed order: the parts of a GGUF model, then any
    /// kernel configuration that was used; or `config.json`, then the safetensors files by name.
    pub files: Vec<(PathBuf, Bytes)>,
    /// The keys of the GGUF file or of `config.json`. A long GGUF array is given as a string, such
    /// as `[f32; 32000]`.
    pub metadata: Vec<(String, serde_json::Value)>,
    /// Its tensors, as they are stored.
    pub tensors: Vec<TensorSummary>,
    /// The bytes of matrices that live in our own memory, not in a mapping.
    pub repacked_bytes: usize,
}

/// A tensor as its file lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorSummary {
    /// Its name in the file.
    pub name: String,
    /// Such as `I2_S` or `BF16`.
    pub type_name: String,
    /// In the file's order: GGUF starts with the row length, and safetensors ends with it.
    pub shape: Vec<usize>,
    /// Its size in the file.
    pub bytes: usize,
}
