//! Type ids that mean two things.
//!
//! Forks of ggml numbered their new types independently, and a file does not say which fork wrote
//! it. The meanings differ in size, though, so the distance to the next tensor gives it away.

use crate::entry::Entry;
use crate::tensor_type::unsupported_name;
use crate::{TensorFault, TensorType};

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Supported(TensorType),
    Mxfp4,
}

const CLASHES: [(u32, [Meaning; 2]); 2] = [
    (39, [Meaning::Supported(TensorType::TL2), Meaning::Mxfp4]),
    (42, [Meaning::Supported(TensorType::Q2_0), Meaning::Supported(TensorType::PQ2_0)]),
];

impl Meaning {
    fn name(self) -> &'static str {
        match self {
            Self::Supported(ty) => ty.name(),
            Self::Mxfp4 => "MXFP4",
        }
    }

    /// `None` if the shape rules this meaning out.
    fn size(self, entry: &Entry) -> Option<u64> {
        let size = match self {
            Self::Supported(ty) => ty.byte_size(&entry.shape).ok()?,
            // Blocks of 32 weights, as in Q4_0, but of 17 bytes for its 18.
            Self::Mxfp4 => TensorType::Q4_0.byte_size(&entry.shape).ok()? / 18 * 17,
        };
        Some(size as u64)
    }
}

/// The one meaning that fills the tensor's span, but for padding.
fn only_fit(meanings: [Meaning; 2], entry: &Entry, alignment: u64) -> Option<Meaning> {
    let padding = |meaning: Meaning| entry.span.checked_sub(meaning.size(entry)?);
    match meanings.map(|meaning| padding(meaning).is_some_and(|padding| padding < alignment)) {
        [true, false] => Some(meanings[0]),
        [false, true] => Some(meanings[1]),
        _ => None,
    }
}

/// What an id means in the files that we write.
fn usual_type(id: u32) -> Result<TensorType, TensorFault> {
    let unsupported = TensorFault::UnsupportedType { id, known_as: unsupported_name(id) };
    TensorType::from_id(id).ok_or(unsupported)
}

/// Turns one model's type ids into types.
pub(crate) struct TypeResolver {
    /// What each of `CLASHES` means in this model, if any tensor shows it.
    verdicts: [Option<Meaning>; 2],
}

impl TypeResolver {
    /// `parts` has each file's entries, with its alignment.
    pub(crate) fn new<'a>(parts: impl Iterator<Item = (&'a [Entry], u64)> + Clone) -> Self {
        let verdicts = CLASHES.map(|(id, meanings)| {
            let witnesses = parts.clone().flat_map(|(entries, alignment)| {
                let entries = entries.iter().filter(|entry| entry.type_id == id);
                entries.filter_map(move |entry| {
                    Some((entry.is_last, only_fit(meanings, entry, alignment)?))
                })
            });
            // A file's last tensor decides only if no other can: a download that was cut short can
            // give it any span.
            witnesses.min_by_key(|&(is_last, _)| is_last).map(|(_, meaning)| meaning)
        });
        Self { verdicts }
    }

    pub(crate) fn resolve(&self, entry: &Entry, alignment: u64) -> Result<TensorType, TensorFault> {
        let Some(clash) = CLASHES.iter().position(|&(id, _)| id == entry.type_id) else {
            return usual_type(entry.type_id);
        };
        let (id, meanings) = CLASHES[clash];
        let own = only_fit(meanings, entry, alignment).filter(|_| !entry.is_last);
        match own.or(self.verdicts[clash]) {
            Some(Meaning::Supported(ty)) => Ok(ty),
            Some(other) => Err(TensorFault::UnsupportedType { id, known_as: Some(other.name()) }),
            // A bad shape or too short a span is the better message, and the caller gives it.
            None if meanings[0].size(entry).is_none_or(|size| size > entry.span) => usual_type(id),
            None => {
                let meanings = meanings.map(Meaning::name);
                Err(TensorFault::AmbiguousType { id, meanings, span: entry.span })
            }
        }
    }
}
