//! One file of a model, which may be split over several.

use std::fmt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::header::Header;
use crate::{Fault, GgufError};

/// One of a model's files.
#[derive(Clone)]
pub struct Part {
    /// `None` if the bytes came from memory.
    pub path: Option<PathBuf>,
    /// The whole file.
    pub bytes: Bytes,
}

impl Part {
    pub(crate) fn fault(&self, fault: impl Into<Fault>) -> GgufError {
        GgufError::Invalid { path: self.path.clone(), fault: fault.into() }
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Part({:?}, {} bytes)", self.path, self.bytes.len())
    }
}

/// A file whose header has been read.
pub(crate) struct Parsed {
    pub part: Part,
    pub header: Header,
}

impl Parsed {
    pub(crate) fn open(path: &Path) -> Result<Self, GgufError> {
        Self::new(Part { path: Some(path.to_owned()), bytes: trefoil_files::map(path)? })
    }

    pub(crate) fn new(part: Part) -> Result<Self, GgufError> {
        let header = Header::parse(&part.bytes, part.bytes.len() as u64);
        let header = header.map_err(|fault| part.fault(fault))?;
        Ok(Self { part, header })
    }
}
