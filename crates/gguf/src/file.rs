//! Opening a model: its parts' headers become one list of tensors.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::clash::TypeResolver;
use crate::limits::MAX_TENSORS;
use crate::part::{Parsed, Part};
use crate::{Fault, GgufError, Metadata, Tensor, TensorFault, split};

/// A checked GGUF model. Cloning it copies one pointer.
#[derive(Debug, Clone)]
pub struct Gguf(Arc<Contents>);

#[derive(Debug)]
struct Contents {
    metadata: Metadata,
    tensors: Vec<Tensor>,
    parts: Vec<Part>,
}

impl Gguf {
    /// Maps a file and checks its header; no weight is read. Any part of a split model opens all
    /// of them, as one model without the `split.*` keys.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, GgufError> {
        Self::assemble(Parsed::open(path.as_ref())?)
    }

    /// Reads a whole file that is in memory. Its tensors are only as aligned as `bytes` is.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, GgufError> {
        Self::assemble(Parsed::new(Part { path: None, bytes })?)
    }

    /// The keys and their values.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// Every tensor, in the directory's order.
    pub fn tensors(&self) -> &[Tensor] {
        &self.0.tensors
    }

    /// Searches the tensors for one.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.0.tensors.iter().find(|tensor| tensor.name == name)
    }

    /// The model's files in order: one, unless it is split.
    pub fn parts(&self) -> &[Part] {
        &self.0.parts
    }

    fn assemble(file: Parsed) -> Result<Self, GgufError> {
        let mut files = split::gather(file)?;
        let count = count_tensors(&files)?;
        let headers = files.iter().map(|file| &file.header);
        let resolver =
            TypeResolver::new(headers.map(|header| (&*header.entries, header.alignment)));
        let mut metadata = std::mem::take(&mut files[0].header.metadata);
        split::remove_keys(&mut metadata);

        let mut tensors = Vec::with_capacity(count);
        let mut parts = Vec::new();
        for Parsed { part, header } in files {
            let placed = header.into_tensors(&part.bytes, &resolver);
            tensors.extend(placed.map_err(|fault| part.fault(fault))?);
            parts.push(part);
        }
        Ok(Self(Arc::new(Contents { metadata, tensors, parts })))
    }
}

/// The tensors of all parts together, which must be within the limit and have different names.
fn count_tensors(files: &[Parsed]) -> Result<usize, GgufError> {
    let count = files.iter().map(|file| file.header.entries.len()).sum();
    if count as u64 > MAX_TENSORS {
        return Err(files[0].part.fault(Fault::OverLimit {
            inside: "the split model".to_owned(),
            what: "tensors",
            found: count as u64,
            limit: MAX_TENSORS,
        }));
    }
    let mut names = HashSet::with_capacity(count);
    for Parsed { part, header } in files {
        if let Some(twin) = header.entries.iter().find(|entry| !names.insert(&entry.name)) {
            return Err(part.fault(TensorFault::Repeated.of(&twin.name)));
        }
    }
    Ok(count)
}
