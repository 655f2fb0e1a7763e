//! Why a model does not load.

use std::path::{Path, PathBuf};

use trefoil_files::FileError;
use trefoil_gguf::{Foreign, GgufError, KeyError};
use trefoil_kernels::MatrixError;
use trefoil_model::{SpecError, printable, quoted};

/// The most files that a message names.
const MAX_LISTED_NAMES: usize = 8;

/// Why a model does not load. Each message is one line, and starts with the file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// A file could not be read.
    #[error(transparent)]
    File(#[from] FileError),
    /// A file is not valid GGUF.
    #[error(transparent)]
    Gguf(#[from] GgufError),
    /// What a file holds is no model that we can run.
    #[error("{path}: {problem}")]
    Invalid {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        problem: Box<Problem>,
    },
}

/// What is wrong with a model's file or folder.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Problem {
    #[error("holds no model: it needs a GGUF file, or config.json and model.safetensors")]
    NoModel,
    #[error("holds several GGUF models ({}); name one of them", list(.0))]
    SeveralModels(Vec<String>),
    #[error(
        "has weights only as PyTorch pickles, which are not read because they can run code; \
         get or save the model as safetensors"
    )]
    OnlyPickles,
    #[error(
        "has tokenizer.model but no tokenizer.json; save the tokenizer again with transformers, \
         or pass a tokenizer.json as --tokenizer"
    )]
    OnlySentencePiece,
    #[error("has no tokenizer; pass a tokenizer.json as --tokenizer")]
    NoTokenizer,
    #[error("has a vocabulary but no weights, so it can only tokenize; get the whole model")]
    VocabularyOnly,
    #[error("is a LoRA adapter, not a model; merge it into its base model first")]
    Adapter,
    #[error(
        "says that the weights are rotated, which is supported only in GGUF; get the model's GGUF \
         file, or make one with llama.cpp's converter"
    )]
    RotatedFolder,
    #[error(
        "has no head to write text with, and does not say how to pool a text into an embedding; a \
         folder needs modules.json and 1_Pooling/config.json, and a GGUF file pooling_type"
    )]
    NoPooling,
    #[error(
        "is a cross-encoder without its pooler, so its scores would be wrong; llama.cpp's converter \
         drops that tensor, so use the model's folder, or `trefoil convert`"
    )]
    NoPooler,
    #[error(transparent)]
    Foreign(#[from] Foreign),
    #[error(
        "truncated: at least {needed} bytes are needed, and {found} were found; download it again"
    )]
    Truncated { needed: u64, found: u64 },
    #[error("has {found} {what}, over the limit of {limit}")]
    OverLimit { what: &'static str, found: usize, limit: usize },
    #[error("is not a valid {format} file: {}", printable(cause))]
    Malformed { format: &'static str, cause: String },
    #[error(transparent)]
    Keys(#[from] SpecError),
    #[error("tensor {} is missing", quoted(.0))]
    MissingTensor(String),
    #[error(
        "tensor {}{} has no place in this model as we know it, and ignoring it would give wrong \
         answers",
        quoted(name),
        if *others > 0 { format!(" (like {others} more)") } else { String::new() }
    )]
    UnusedTensor { name: String, others: usize },
    #[error("tensor {} {fault}", quoted(name))]
    Tensor { name: String, fault: String },
    #[error("tensor {}: {cause}", quoted(name))]
    Matrix { name: String, cause: MatrixError },
    #[error(
        "does not record how its {rows} x {cols} matrices are tiled, and {searched}; pass the \
         kernel_config.ini with which it was converted as --kernel-config"
    )]
    UnknownTiling { rows: usize, cols: usize, searched: String },
    #[error(transparent)]
    Text(#[from] trefoil_text::Error),
    #[error("the tokenizer has {tokens} tokens, but the embedding has only {rows} rows")]
    TokenizerTooLarge { tokens: usize, rows: usize },
    #[error("key {} has the id {id}, but the vocabulary has only {tokens} tokens", quoted(key))]
    SpecialId { key: String, id: u32, tokens: usize },
}

impl Problem {
    pub(crate) fn at(self, path: &Path) -> LoadError {
        LoadError::Invalid { path: path.to_owned(), problem: Box::new(self) }
    }

    /// Refuses a count of `what` that is over its limit.
    pub(crate) fn limit(what: &'static str, found: usize, limit: usize) -> Result<(), Self> {
        if found > limit { Err(Self::OverLimit { what, found, limit }) } else { Ok(()) }
    }
}

impl From<KeyError> for Problem {
    fn from(cause: KeyError) -> Self {
        Self::Keys(cause.into())
    }
}

/// Adds the file to a problem.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, LoadError>;
}

impl<T, E: Into<Problem>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, LoadError> {
        self.map_err(|problem| problem.into().at(path))
    }
}

fn list(names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(MAX_LISTED_NAMES).map(|name| printable(name)).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
