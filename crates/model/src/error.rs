//! Why a model's keys describe nothing that we can run.

use trefoil_gguf::KeyError;

/// The most characters of a file's own text that a message repeats.
const MAX_QUOTED_CHARS: usize = 100;

/// Why a model's keys describe nothing that we can run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum SpecError {
    #[error("{what} {} is not supported (supported: {supported})", quoted(found))]
    Unsupported { what: String, found: String, supported: String },
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(
        "key {} is {}, which may change the model's output and is not supported",
        quoted(key),
        printable(value)
    )]
    UnusedKey { key: String, value: String },
    #[error("{0}")]
    Inconsistent(String),
}

impl SpecError {
    /// `what` is `found`, which is none of the `supported` choices.
    pub fn unsupported(what: &str, found: &str, supported: &str) -> Self {
        Self::Unsupported { what: what.into(), found: found.into(), supported: supported.into() }
    }
}

/// A file's text, short and safe for a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::new();
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == MAX_QUOTED_CHARS => return out + "...",
            '"' | '\'' | '\\' => out.push(character),
            _ => out.extend(character.escape_debug()),
        }
    }
    out
}

/// [`printable`] text, in quotes.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text))
}
