//! The files that users type or save, and their limits.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;
use trefoil_files::{read_clean_text, read_text};

/// The largest prompt, text, list of ids, schema, template, receipt or saved chat. Tokenizing
/// takes about a hundred times a text's size in memory.
pub(crate) const MAX_INPUT_BYTES: u64 = 16 << 20;
/// The most characters of a bad word that a message repeats.
const MAX_QUOTED_CHARS: usize = 40;

/// A text with its line ends as they are.
pub(crate) fn exact_text(path: &Path) -> Result<String> {
    Ok(read_text(path, MAX_INPUT_BYTES)?)
}

/// A text without what editors add.
pub(crate) fn clean_text(path: &Path) -> Result<String> {
    Ok(read_clean_text(path, MAX_INPUT_BYTES)?)
}

/// A JSON document.
pub(crate) fn json(path: &Path) -> Result<Value> {
    let text = clean_text(path)?;
    serde_json::from_str(&text).with_context(|| format!("{}: is not valid JSON", path.display()))
}

/// Token ids, separated by white space or commas, in any brackets.
pub(crate) fn ids(path: &Path) -> Result<Vec<u32>> {
    let separates = |character: char| character.is_whitespace() || ",[]()".contains(character);
    let mut ids = Vec::new();
    for (line, number) in clean_text(path)?.lines().zip(1..) {
        for word in line.split(separates).filter(|word| !word.is_empty()) {
            ids.push(word.parse().map_err(|_| {
                let word: String = word.chars().take(MAX_QUOTED_CHARS).collect();
                anyhow!(
                    "{}: line {number}: {word:?} is not a token id; give whole numbers, separated \
                     by spaces or commas",
                    path.display()
                )
            })?);
        }
    }
    if ids.is_empty() {
        bail!("{}: holds no token ids", path.display());
    }
    Ok(ids)
}
