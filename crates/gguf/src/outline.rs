//! What a model's headers say, when the rest of its files is not at hand.

use std::path::PathBuf;

use bytes::Bytes;

use crate::clash::TypeResolver;
use crate::header::Header;
use crate::{Fault, GgufError, Metadata, TensorInfo, split};

/// The header of one of a model's files.
pub struct PartHeader {
    name: PathBuf,
    header: Header,
}

impl PartHeader {
    /// Reads it from the `start` of a file of `len` bytes, which messages call `name`. `None` if
    /// the header goes on beyond that start.
    pub fn parse(name: PathBuf, start: &Bytes, len: u64) -> Result<Option<Self>, GgufError> {
        let fault = match Header::parse(start, len) {
            Ok(header) => return Ok(Some(Self { name, header })),
            Err(Fault::Truncated { needed, .. }) if needed <= len => return Ok(None),
            Err(Fault::Truncated { inside, needed, .. }) => {
                Fault::Truncated { inside, needed, found: len }
            }
            Err(fault) => fault,
        };
        Err(GgufError::Invalid { path: Some(name), fault })
    }
}

/// A [`Gguf`](crate::Gguf) without its tensors' bytes.
#[derive(Debug)]
pub struct Outline {
    /// The keys and their values, without `split.*`.
    pub metadata: Metadata,
    /// The tensors of all parts.
    pub tensors: Vec<TensorInfo>,
}

impl Outline {
    /// Joins the headers of a model's parts, which are in order. Refuses a type that we cannot read.
    pub fn new(parts: Vec<PartHeader>) -> Result<Self, GgufError> {
        let resolver = TypeResolver::new(
            parts.iter().map(|part| (&*part.header.entries, part.header.alignment)),
        );
        let mut tensors = Vec::new();
        for PartHeader { name, header } in &parts {
            for entry in &header.entries {
                let ty = resolver.resolve(entry, header.alignment);
                let ty = ty.and_then(|ty| entry.end(ty).and(Ok(ty))).map_err(|fault| {
                    GgufError::Invalid { path: Some(name.clone()), fault: fault.of(&entry.name) }
                })?;
                tensors.push(TensorInfo::new(&entry.name, ty, &*entry.shape));
            }
        }
        let first = parts.into_iter().next();
        let mut metadata = first.map(|part| part.header.metadata).unwrap_or_default();
        split::remove_keys(&mut metadata);
        Ok(Self { metadata, tensors })
    }
}
