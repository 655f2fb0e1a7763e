//! Finding receipts: in folders, in JSON Lines, and inside a server's responses.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::de::IgnoredAny;
use serde_json::Value;
use trefoil_files::FileError;

use crate::input::{self, MAX_INPUT_BYTES};

/// The largest file of many receipts.
const MAX_FILE_BYTES: u64 = 256 << 20;
const EXTENSIONS: [&str; 3] = ["json", "jsonl", "ndjson"];
/// Under these keys, the server's responses have a reply's text.
const TEXT_KEYS: [&str; 4] = ["content", "reasoning_content", "text", "thinking"];
/// Within these, they have it deeper, or calls.
const HOLDER_KEYS: [&str; 6] = ["message", "delta", "output", "content", "tool_calls", "function"];

pub(super) struct Found {
    /// Where it is, for people.
    pub(super) name: String,
    pub(super) receipt: String,
    /// If it came inside a response, what that says beside it.
    pub(super) beside: Option<Said>,
}

pub(super) struct Said {
    pub(super) texts: Vec<String>,
    /// The names of the tools that it calls.
    pub(super) calls: Vec<String>,
}

/// The paths, with each folder's own files in its place.
pub(super) fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries = fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = entries.map_err(|cause| FileError::reading(path, cause))?;
        let is_wanted = |file: &PathBuf| {
            let is_hidden =
                file.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
            let extension = file.extension().unwrap_or_default();
            !is_hidden && EXTENSIONS.iter().any(|it| extension.eq_ignore_ascii_case(it))
        };
        let mut inside: Vec<_> = entries.iter().map(fs::DirEntry::path).filter(is_wanted).collect();
        ensure!(!inside.is_empty(), "{}: the folder has no .json or .jsonl file", path.display());
        inside.sort();
        files.extend(inside);
    }
    Ok(files)
}

/// At least one. What is no receipt is found as one too, for the verifier to say what is wrong.
pub(super) fn receipts(file: &Path) -> Result<Vec<Found>> {
    let text = input::clean_text_within(file, MAX_FILE_BYTES)?;
    let name = file.display().to_string();
    let lines = || text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let is_object =
        |text: &str| text.starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok();
    if lines().take(2).count() < 2
        || is_object(text.trim())
        || !lines().any(|(line, _)| is_object(line))
    {
        return in_document(name, &text);
    }
    let found = lines().map(|(line, number)| in_document(format!("{name}:{number}"), line));
    Ok(found.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn in_document(name: String, text: &str) -> Result<Vec<Found>> {
    ensure!(
        text.len() as u64 <= MAX_INPUT_BYTES,
        "{name}: is over the limit of {MAX_INPUT_BYTES} bytes"
    );
    let document: Value = serde_json::from_str(text).unwrap_or_default();
    let inner = match document["choices"].as_array() {
        Some(choices) => choices.iter().collect(),
        // The last event of a stream has it one level down.
        None => vec![document.get("response").or(document.get("delta")).unwrap_or(&document)],
    };
    let is_response = inner.iter().any(|it| it.get("receipt").or(it.get("trefoil")).is_some());
    if !is_response || document.get("schema_version").is_some() {
        return Ok(vec![Found { name, receipt: text.to_owned(), beside: None }]);
    }
    ensure!(
        inner.iter().all(|holder| holder["receipt"].is_object()),
        "{name}: is a response without a receipt; ask for one with \"receipt\": true"
    );
    let found = inner.iter().zip(0..).map(|(holder, index)| Found {
        name: if inner.len() > 1 { format!("{name}, choice {index}") } else { name.clone() },
        receipt: holder["receipt"].to_string(),
        beside: Some(Said {
            texts: strings(holder, &TEXT_KEYS),
            calls: strings(holder, &["name"]),
        }),
    });
    Ok(found.collect())
}

fn strings(holder: &Value, keys: &[&str]) -> Vec<String> {
    if let Value::Array(items) = holder {
        return items.iter().flat_map(|item| strings(item, keys)).collect();
    }
    let own = keys.iter().filter_map(|key| holder[key].as_str().map(str::to_owned));
    let inner = HOLDER_KEYS.iter().filter_map(|key| holder.get(key));
    own.chain(inner.flat_map(|inner| strings(inner, keys))).collect()
}
