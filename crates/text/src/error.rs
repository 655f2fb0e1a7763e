//! What can go wrong with a tokenizer, a text or a template.

/// The most characters of a file's string that an error quotes.
const MAX_QUOTED_CHARS: usize = 80;
/// The most characters of a message that an error passes on.
const MAX_MESSAGE_CHARS: usize = 320;

/// An error from this crate. The caller adds the name of the file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not a `tokenizer.json` of a kind that this crate reads.
    #[error("the tokenizer cannot be read: {0}")]
    UnreadableTokenizer(String),
    /// The tokenizer's data is malformed, or contradicts itself.
    #[error("the tokenizer is damaged: {0}")]
    InvalidTokenizer(String),
    /// The tokenizer is of a kind that this crate does not run.
    #[error("the tokenizer's {part} {found} is not supported (supported: {supported})")]
    Unsupported {
        /// The stage of the tokenizer.
        part: &'static str,
        /// What the file has there, quoted.
        found: String,
        /// What it could have had.
        supported: String,
    },
    /// GGUF metadata cannot describe this `tokenizer.json`.
    #[error("this tokenizer cannot be stored in GGUF: {0}")]
    NotExpressible(&'static str),
    /// The text holds a character that the vocabulary cannot spell.
    #[error("this model's vocabulary cannot spell U+{:04X}; remove it from the text", u32::from(*.0))]
    Unspellable(char),
    /// The chat template does not parse.
    #[error("the chat template is invalid: {0}")]
    InvalidTemplate(String),
    /// The chat template raised an error, failed or exceeded a limit on this conversation.
    #[error("the chat template failed: {0}")]
    Render(String),
    /// The system had no memory for the thread on which a template runs.
    #[error("{0}")]
    NoThread(String),
}

impl Error {
    /// Passes on a library's complaint.
    pub(crate) fn invalid_tokenizer(cause: impl std::fmt::Display) -> Self {
        Self::InvalidTokenizer(one_line(&cause.to_string()))
    }

    pub(crate) fn unsupported(part: &'static str, found: &str, supported: &str) -> Self {
        Self::Unsupported { part, found: quoted(found), supported: supported.to_owned() }
    }
}

/// A file's string in a form that fits a one-line message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A template's or a parser's message, which may quote anything, as one short line.
pub fn one_line(message: &str) -> String {
    let mut chars = message.chars().map(|c| if c.is_control() { ' ' } else { c });
    let line: String = chars.by_ref().take(MAX_MESSAGE_CHARS).collect();
    if chars.next().is_some() { line + "..." } else { line }
}
