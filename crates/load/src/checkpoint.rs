//! A loaded model, and the last steps of loading, which both formats share.

use std::path::{Path, PathBuf};
use std::{panic, thread};

use bytes::Bytes;
use trefoil_model::{Family, ModelSpec, Weight, Weights};

use crate::assemble::lazy::LazyWeight;
use crate::error::{At, LoadError, Problem};
use crate::pooling;
use crate::repairs::Repair;
use crate::sampling::SamplingDefaults;
use crate::text::Text;

/// All that a model's files say.
pub struct Checkpoint<W = Weight> {
    /// Its family.
    pub family: &'static Family,
    /// What it computes.
    pub spec: ModelSpec,
    /// Its weights.
    pub weights: Weights<W>,
    /// The rows of the embedding and of the head.
    pub vocabulary: usize,
    /// Its tokenizer, template and special tokens.
    pub text: Text,
    /// How its makers would sample from it.
    pub sampling: SamplingDefaults,
    /// Where we do not follow its metadata.
    pub repairs: Vec<Repair>,
    /// Every file that decides the logits, in a fixed order: the parts of a GGUF model, then any
    /// kernel configuration that was used; or `config.json`, then the safetensors files by name,
    /// then those of any `Dense` modules.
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
    /// Whether it is of a part that is not run: for images, sound or multi-token prediction.
    pub skipped: bool,
}

/// A model whose keys and shapes are checked. Its matrices and its tokenizer are not yet read.
pub(crate) struct Opened {
    pub(crate) family: &'static Family,
    pub(crate) spec: ModelSpec,
    pub(crate) weights: Weights<LazyWeight>,
    pub(crate) sampling: SamplingDefaults,
    pub(crate) repairs: Vec<Repair>,
    pub(crate) files: Vec<(PathBuf, Bytes)>,
    pub(crate) metadata: Vec<(String, serde_json::Value)>,
    pub(crate) tensors: Vec<TensorSummary>,
}

impl Opened {
    /// Builds the tokenizer on a thread of its own while this one reads the weights: the first
    /// token waits for both.
    pub(crate) fn finish<W>(
        self,
        path: &Path,
        read_text: impl Fn() -> Result<Text, LoadError> + Sync,
        read_weights: impl FnOnce(Weights<LazyWeight>, &ModelSpec) -> Result<Weights<W>, Problem>,
    ) -> Result<Checkpoint<W>, LoadError> {
        let Self { family, spec, weights, sampling, mut repairs, files, metadata, tensors } = self;
        repairs.extend(spec.mistaken_yarn_factor().map(|factor| Repair {
            item: "YaRN's magnitude",
            found: factor.to_string(),
            used: format!("the usual {:.4}, as transformers does", spec.ropes[0].magnitude),
        }));
        let vocabulary = weights.embedding.rows();
        let repacked_bytes = weights.matrices().map(LazyWeight::repacked_bytes).sum();
        let (weights, text) = thread::scope(|scope| {
            let builder = thread::Builder::new().name("tokenizer".into());
            let worker = builder.spawn_scoped(scope, &read_text);
            let weights = read_weights(weights, &spec);
            let text = match worker {
                Ok(worker) => worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause)),
                Err(_no_more_threads) => read_text(),
            };
            (weights, text)
        });
        let weights = weights.at(path)?;
        let mut text = text?;
        pooling::complete_text(&spec, &mut text).at(path)?;
        text.check_fits(vocabulary).at(path)?;
        repairs.extend_from_slice(&text.repairs);
        Ok(Checkpoint {
            family,
            sampling: sampling.or_known(&spec, vocabulary),
            spec,
            weights,
            vocabulary,
            text,
            repairs,
            files,
            metadata,
            tensors,
            repacked_bytes,
        })
    }
}
