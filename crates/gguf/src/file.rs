use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::clash::TypeResolver;
use crate::header::Header;
use crate::limits::MAX_TENSORS;
use crate::{Fault, GgufError, Metadata, Tensor, TensorFault, split};

/// A checked GGUF model. Cloning it copies one pointer.
#[derive(Debug, Clone)]
pub struct Gguf(Arc<Contents>);

#[derive(Debug)]
struct Contents {
    version: u32,
    metadata: Metadata,
    tensors: Vec<Tensor>,
    index_by_name: HashMap<String, usize>,
    parts: Vec<Part>,
}

/// One of a model's files.
#[derive(Clone)]
pub struct Part {
    /// `None` if the bytes came from memory.
    pub path: Option<PathBuf>,
    /// The whole file.
    pub bytes: Bytes,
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

    /// The format's version: 2 or 3.
    pub fn version(&self) -> u32 {
        self.0.version
    }

    /// The keys and their values.
    pub fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// Every tensor, in the directory's order.
    pub fn tensors(&self) -> &[Tensor] {
        &self.0.tensors
    }

    /// Finds a tensor, in constant time.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.0.index_by_name.get(name).map(|&index| &self.0.tensors[index])
    }

    /// The model's files in order: one, unless it is split.
    pub fn parts(&self) -> &[Part] {
        &self.0.parts
    }

    fn assemble(file: Parsed) -> Result<Self, GgufError> {
        let mut files = split::gather(file)?;
        let resolver = TypeResolver::new(files.iter().map(|file| &file.header));
        let (mut tensors, mut index_by_name) = (Vec::new(), HashMap::new());
        for file in &files {
            let found = (tensors.len() + file.header.entries.len()) as u64;
            if found > MAX_TENSORS {
                let (inside, what) = ("the split model".to_owned(), "tensors");
                return Err(file.fault(Fault::OverLimit {
                    inside,
                    what,
                    found,
                    limit: MAX_TENSORS,
                }));
            }
            for tensor in file.tensors(&resolver).map_err(|fault| file.fault(fault))? {
                if index_by_name.insert(tensor.name.clone(), tensors.len()).is_some() {
                    return Err(file.fault(TensorFault::Repeated.of(&tensor.name)));
                }
                tensors.push(tensor);
            }
        }
        let version = files[0].header.version;
        let mut metadata = std::mem::take(&mut files[0].header.metadata);
        split::remove_keys(&mut metadata);
        let parts = files.into_iter().map(|file| file.part).collect();
        Ok(Self(Arc::new(Contents { version, metadata, tensors, index_by_name, parts })))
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

    fn new(part: Part) -> Result<Self, GgufError> {
        match Header::parse(&part.bytes) {
            Ok(header) => Ok(Self { part, header }),
            Err(fault) => Err(GgufError::Invalid { path: part.path, fault }),
        }
    }

    pub(crate) fn fault(&self, fault: impl Into<Fault>) -> GgufError {
        GgufError::Invalid { path: self.part.path.clone(), fault: fault.into() }
    }

    fn tensors(&self, resolver: &TypeResolver) -> Result<Vec<Tensor>, Fault> {
        let types = self.header.entries.iter().map(|entry| {
            resolver.resolve(entry, self.header.alignment).map_err(|fault| fault.of(&entry.name))
        });
        self.header.tensors(&self.part.bytes, &types.collect::<Result<Vec<_>, _>>()?)
    }
}
