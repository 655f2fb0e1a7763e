//! Models that are split over several files, as `llama-gguf-split` writes them. The first part
//! has the model's metadata; every part has a header of its own, and some of the tensors.

use std::path::Path;

use trefoil_files::FileError;

use crate::part::Parsed;
use crate::{Fault, GgufError, Metadata};

const PART_INDEX: &str = "split.no";
const PART_COUNT: &str = "split.count";
const TENSOR_COUNT: &str = "split.tensors.count";

/// If `name` is like `model-00002-of-00003.gguf`, the names of all the parts, in order.
pub fn split_names(name: &str) -> Option<Vec<String>> {
    part_names(name).map(Iterator::collect)
}

/// The first of [`split_names`], without making the rest.
pub fn first_split_name(name: &str) -> Option<String> {
    part_names(name)?.next()
}

fn part_names(name: &str) -> Option<impl ExactSizeIterator<Item = String>> {
    let number = |digits: &str| {
        let padded = digits.len() == 5 && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<u16>().ok().filter(|_| padded)
    };
    let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, part) = rest.rsplit_once('-')?;
    let part = number(part)?;
    let count = number(count)?;
    let names = (1..=count).map(move |part| format!("{stem}-{part:05}-of-{count:05}.gguf"));
    (1..=count).contains(&part).then_some(names)
}

/// Which part this is, from 1, and of how many.
fn position(file: &Parsed) -> Result<(u32, u32), GgufError> {
    let get = |key| file.header.metadata.get::<u16>(key).map_err(|error| file.part.fault(error));
    // A file that was merged from parts keeps the keys, with a count of zero.
    Ok(match get(PART_COUNT)? {
        None | Some(0 | 1) => (1, 1),
        Some(count) => (u32::from(get(PART_INDEX)?.unwrap_or(0)) + 1, count.into()),
    })
}

/// All the parts of the model to which `file` belongs, in order.
pub(crate) fn gather(file: Parsed) -> Result<Vec<Parsed>, GgufError> {
    let (part, count) = position(&file)?;
    if count == 1 {
        return Ok(vec![file]);
    }
    let unnamed = || file.part.fault(Fault::UnnamedPart { part, count });
    let path = file.part.path.as_deref().ok_or_else(unnamed)?;
    let names = path.file_name().and_then(|name| part_names(name.to_str()?));
    let names = names.filter(|names| names.len() == count as usize).ok_or_else(unnamed)?;
    let parts = (1..).zip(names).map(|(n, name)| open_part(&path.with_file_name(name), n, count));
    let parts = parts.collect::<Result<Vec<_>, _>>()?;

    let first = &parts[0];
    let found = parts.iter().map(|part| part.header.entries.len()).sum();
    match first.header.metadata.get(TENSOR_COUNT).map_err(|error| first.part.fault(error))? {
        Some(declared) if declared != found => {
            Err(first.part.fault(Fault::SplitTensorCount { declared, found }))
        }
        _ => Ok(parts),
    }
}

fn open_part(path: &Path, part: u32, count: u32) -> Result<Parsed, GgufError> {
    let file = Parsed::open(path).map_err(|error| match error {
        GgufError::File(FileError::Missing(path)) => {
            GgufError::Invalid { path: Some(path), fault: Fault::MissingPart { part, count } }
        }
        other => other,
    })?;
    match position(&file)? {
        found if found == (part, count) => Ok(file),
        found => Err(file.part.fault(Fault::WrongPart { expected: (part, count), found })),
    }
}

/// Drops the keys that describe the files and not the model, which a copy must not inherit.
pub(crate) fn remove_keys(metadata: &mut Metadata) {
    for key in [PART_INDEX, PART_COUNT, TENSOR_COUNT] {
        metadata.remove(key);
    }
}
