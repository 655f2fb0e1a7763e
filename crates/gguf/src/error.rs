//! Why a file is refused.

use std::path::PathBuf;

use trefoil_files::FileError;

use crate::quoted::{Quoted, shortened};
use crate::{Foreign, TensorType};

/// Why a GGUF model could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum GgufError {
    /// The file could not be mapped.
    #[error(transparent)]
    File(#[from] FileError),
    /// The file's contents are at fault.
    #[error("{}: {fault}", path.as_deref().unwrap_or("GGUF data".as_ref()).display())]
    Invalid {
        /// The file, unless the bytes came from memory.
        path: Option<PathBuf>,
        /// What is wrong with it.
        fault: Fault,
    },
}

/// What is wrong with a file's contents.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Fault {
    #[error(transparent)]
    Foreign(#[from] Foreign),
    #[error("not a GGUF file: it starts with \"{}\", not \"GGUF\"", .0.escape_ascii())]
    NotGguf(Vec<u8>),
    #[error("GGUF version {0} is not supported, only 2 and 3; a newer Trefoil may read it")]
    Version(u32),
    /// `inside` is the part of the file in which it ends.
    #[error(
        "truncated in {inside}: at least {needed} bytes are needed, and {found} were found; \
         download it again"
    )]
    Truncated { inside: String, needed: u64, found: u64 },
    #[error("{inside} claims {found} {what}, over the limit of {limit}; the file is damaged")]
    OverLimit { inside: String, what: &'static str, found: u64, limit: u64 },
    #[error("{inside} has invalid UTF-8 at byte {offset}; the file is damaged")]
    NotUtf8 { inside: String, offset: usize },
    #[error("{inside} has the unknown value type {id}; the file is damaged")]
    UnknownValueType { inside: String, id: u32 },
    #[error("{inside} is an array of arrays, which is not supported")]
    NestedArray { inside: String },
    #[error("key {} appears twice; the file is damaged", Quoted(.0))]
    RepeatedKey(String),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("general.alignment is {0}, but must be a power of two, and at least 8")]
    Alignment(u32),
    #[error("tensor {} {fault}", Quoted(name))]
    Tensor { name: String, fault: TensorFault },
    #[error(
        "is part {part} of {count} of a split model; keep all parts in one folder, under their \
         own names (NAME-{part:05}-of-{count:05}.gguf)"
    )]
    UnnamedPart { part: u32, count: u32 },
    #[error("part {part} of {count} of this split model is missing; download it to this path")]
    MissingPart { part: u32, count: u32 },
    #[error(
        "should be part {} of {}, but holds part {} of {}; download all parts again",
        expected.0, expected.1, found.0, found.1
    )]
    WrongPart { expected: (u32, u32), found: (u32, u32) },
    #[error(
        "the model declares {declared} tensors, but its parts hold {found}; download all parts \
         again"
    )]
    SplitTensorCount { declared: usize, found: usize },
}

/// Why a key gave no value. The caller adds the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum KeyError {
    #[error("key {} is missing", Quoted(.0))]
    Missing(String),
    #[error("key {} {problem}", Quoted(key))]
    Unusable { key: String, problem: String },
}

/// What is wrong with one tensor. The messages continue "tensor NAME".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum TensorFault {
    /// `known_as` is ggml's name for the id, if it has one.
    #[error(
        "has type {id} ({}), which is not supported; get the model in one of {}",
        known_as.unwrap_or("unknown"), TensorType::ALL.map(TensorType::name).join(", ")
    )]
    UnsupportedType { id: u32, known_as: Option<&'static str> },
    #[error(
        "has type {id}, which means {} or {}, and its span of {span} bytes does not tell which",
        meanings[0], meanings[1]
    )]
    AmbiguousType { id: u32, meanings: [&'static str; 2], span: u64 },
    #[error("has shape {shape:?}, but {ty} needs {needs}")]
    Shape { shape: Vec<usize>, ty: TensorType, needs: String },
    #[error("has a size or an offset that overflows; the file is damaged")]
    Overflow,
    #[error("starts at offset {offset}, which is no multiple of the alignment, {alignment}")]
    Misaligned { offset: u64, alignment: u64 },
    #[error("takes {size} bytes, but tensor {} starts after {span}: they overlap", Quoted(next))]
    Overlaps { next: String, size: u64, span: u64 },
    #[error("appears twice")]
    Repeated,
}

impl TensorFault {
    pub(crate) fn of(self, name: &str) -> Fault {
        Fault::Tensor { name: shortened(name), fault: self }
    }
}
