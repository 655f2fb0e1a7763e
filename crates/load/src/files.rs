//! The files around the weights: which are there, and why one is not the JSON that it should be.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use trefoil_files::FileError;
use trefoil_gguf::{Foreign, recognize};
use trefoil_model::Keys;

use crate::error::{At, LoadError, Problem};
use crate::limits::{MAX_CONFIG_BYTES, MAX_CONFIG_VALUES};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(crate) const ROTATION: &str = "hadamard_packing.json";

/// False only if there is surely no such file. A broken link, or a file that we may not look at,
/// must get its error and not be passed over.
pub(crate) fn is_listed(path: &Path) -> bool {
    !fs::symlink_metadata(path).is_err_and(|cause| cause.kind() == ErrorKind::NotFound)
}

/// Refuses a pipe or a device among the files that we look for by ourselves: reading it could wait
/// for ever. A user may still name one in an option.
pub(crate) fn regular(path: &Path) -> Result<&Path, FileError> {
    match fs::metadata(path) {
        Ok(about) if !about.is_file() && !about.is_dir() => Err(FileError::NotRegular(path.into())),
        _ => Ok(path),
    }
}

/// Whether a name in a model's files stays within its folder.
pub(crate) fn is_plain_name(name: &str) -> bool {
    Path::new(name).file_name() == Some(name.as_ref()) && !name.contains(char::is_control)
}

/// The names in a folder, but for hidden ones such as macOS's `._model.gguf`.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>, FileError> {
    let failed = |cause| FileError::reading(folder, cause);
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(failed)? {
        names.push(entry.map_err(failed)?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| !name.starts_with('.'));
    Ok(names)
}

/// Reads a file that holds a JSON object.
pub(crate) fn read_keys(path: &Path) -> Result<Keys, LoadError> {
    read_json::<Map<_, _>>(path).map(Keys::new)
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, LoadError> {
    let text = trefoil_files::read_text(regular(path)?, MAX_CONFIG_BYTES)?;
    limit_values(text.as_bytes(), MAX_CONFIG_VALUES).at(path)?;
    let values = serde_json::from_str(&text).map_err(|cause| {
        failed_download(&text)
            .unwrap_or_else(|| Problem::Malformed { format: "JSON", cause: cause.to_string() })
    });
    values.at(path)
}

/// As [`read_keys`], for a file that need not exist.
pub(crate) fn read_optional_keys(path: &Path) -> Result<Keys, LoadError> {
    if is_listed(path) { read_keys(path) } else { Ok(Keys::default()) }
}

/// Refuses JSON with too many values, before it is parsed. One of these marks precedes each value.
pub(crate) fn limit_values(json: &[u8], limit: usize) -> Result<(), Problem> {
    let marks = json.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{'));
    Problem::limit("commas and opening brackets", marks.count(), limit)
}

/// A better reason than a parser's, if a JSON file's download failed.
pub(crate) fn failed_download(text: &str) -> Option<Problem> {
    let found = text.len() as u64;
    match recognize(text.as_bytes()) {
        Some(foreign @ (Foreign::LfsPointer | Foreign::Html)) => Some(foreign.into()),
        _ => serde_json::from_str::<Value>(text)
            .is_err_and(|cause| cause.is_eof())
            .then_some(Problem::Truncated { needed: found + 1, found }),
    }
}
