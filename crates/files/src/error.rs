//! What can go wrong with a file.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Bytes that are not text in the encoding that they were read as.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("is not valid {encoding}; save the file as UTF-8")]
pub struct DecodeError {
    pub(crate) encoding: &'static str,
}

/// Why a file could not be read or written. Each message is complete: it has no `source`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum FileError {
    #[error("{0}: no such file")]
    Missing(PathBuf),
    #[error("{0}: is a folder, where a file is needed")]
    Folder(PathBuf),
    #[error("{0}: the file is empty")]
    Empty(PathBuf),
    #[error("{0}: permission denied")]
    Denied(PathBuf),
    #[error("{0}: is a pipe or a device; save its contents to a file first")]
    NotRegular(PathBuf),
    #[error("{0}: cannot be written, because its folder does not exist")]
    NoFolder(PathBuf),
    /// `size` is unknown for a pipe, which is read no further than the limit.
    #[error("{path}: {} over the limit of {limit} bytes", size_phrase(*.size))]
    TooLarge { path: PathBuf, size: Option<u64>, limit: u64 },
    #[error("{path}: {cause}")]
    Text { path: PathBuf, cause: DecodeError },
    #[error("{path}: line {line} is over the limit of {limit} bytes")]
    LongLine { path: PathBuf, line: usize, limit: usize },
    #[error("{path}: line {line} {cause}")]
    LineText { path: PathBuf, line: usize, cause: DecodeError },
    #[error("{path}: cannot be read: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("{path}: cannot be written: {cause}")]
    Write { path: PathBuf, cause: io::Error },
}

fn size_phrase(size: Option<u64>) -> String {
    size.map_or_else(|| "is".to_owned(), |size| format!("is {size} bytes,"))
}

impl FileError {
    /// Classifies a failure to read `path`.
    pub fn reading(path: &Path, cause: io::Error) -> Self {
        let path = path.to_owned();
        match cause.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Self::Missing(path),
            ErrorKind::IsADirectory => Self::Folder(path),
            ErrorKind::PermissionDenied => Self::Denied(path),
            _ => Self::Read { path, cause },
        }
    }

    /// Classifies a failure to write `path`.
    pub fn writing(path: &Path, cause: io::Error) -> Self {
        let path = path.to_owned();
        match cause.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory => Self::NoFolder(path),
            ErrorKind::IsADirectory => Self::Folder(path),
            ErrorKind::PermissionDenied => Self::Denied(path),
            _ => Self::Write { path, cause },
        }
    }
}
