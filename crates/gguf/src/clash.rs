//! Type ids that mean two things.
//!
//! Forks of ggml numbered their new types independently, and a file does not say which fork wrote
//! it. The meanings differ in size, though, so the distance to the next tensor gives it away.

use crate::entry::Entry;
use crate::tensor_type::unsupported_name;
use crate::{TensorFault, TensorType};

const CLASHES: [(u32, [TensorType; 2]); 2] =
    [(39, [TensorType::TL2, TensorType::MXFP4]), (42, [TensorType::Q2_0, TensorType::PQ2_0])];

/// `None` if the shape rules this meaning out.
fn size(meaning: TensorType, entry: &Entry) -> Option<u64> {
    Some(meaning.byte_size(&entry.shape).ok()? as u64)
}

/// The one meaning that fills the tensor's span, but for padding.
fn only_fit(meanings: [TensorType; 2], entry: &Entry, alignment: u64) -> Option<TensorType> {
    let padding = |meaning: TensorType| entry.span.checked_sub(size(meaning, entry)?);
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
    verdicts: [Option<TensorType>; 2],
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
            Some(ty) => Ok(ty),
            // A bad shape or too short a span is the better message, and the caller gives it.
            None if size(meanings[0], entry).is_none_or(|size| size > entry.span) => {
                let suits_shape = meanings.into_iter().find(|&ty| size(ty, entry).is_some());
                Ok(suits_shape.unwrap_or(meanings[0]))
            }
            None => {
                let meanings = meanings.map(TensorType::name);
                Err(TensorFault::AmbiguousType { id, meanings, span: entry.span })
            }
        }
    }
}
