//! Reading text, whichever editor saved it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use crate::FileError;

const UTF_32_MARKS: [&[u8]; 2] = [b"\xff\xfe\0\0", b"\0\0\xfe\xff"];

/// Why bytes are not text.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    /// The first bad byte's offset, counted from the start of the file.
    #[error("invalid UTF-8 at byte {0}; save the file as UTF-8")]
    InvalidUtf8(usize),
    /// A lone surrogate or an odd length, after a UTF-16 byte-order mark.
    #[error("starts as UTF-16, but is damaged or cut short; save the file as UTF-8")]
    InvalidUtf16,
    /// A UTF-32 byte-order mark.
    #[error("is UTF-32; save the file as UTF-8")]
    Utf32,
    /// The first NUL's offset. Most likely this is UTF-16 without a byte-order mark.
    #[error("has a NUL at byte {0}, so it is UTF-16 or not text; save the file as UTF-8")]
    Nul(usize),
}

/// Decodes UTF-8, or UTF-16 that has a byte-order mark. The mark is dropped; line ends are kept.
pub fn decode_text(bytes: &[u8]) -> Result<String, TextError> {
    if UTF_32_MARKS.iter().any(|mark| bytes.starts_with(mark)) {
        return Err(TextError::Utf32);
    }
    let (encoding, mark_len) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let body = &bytes[mark_len..];
    if encoding == UTF_8
        && let Some(at) = body.iter().position(|&byte| byte == 0)
    {
        return Err(TextError::Nul(mark_len + at));
    }
    match encoding.decode_without_bom_handling_and_without_replacement(body) {
        Some(text) => Ok(text.into_owned()),
        None if encoding == UTF_8 => {
            Err(TextError::InvalidUtf8(mark_len + Encoding::utf8_valid_up_to(body)))
        }
        None => Err(TextError::InvalidUtf16),
    }
}

/// Removes what editors add: CRLF becomes LF, and the last line end goes, with any blank lines
/// after it. Spaces that end the last real line stay, because they change a prompt's tokens.
pub fn clean_text(text: &str) -> String {
    let mut text = text.replace("\r\n", "\n");
    let content = text.trim_end_matches([' ', '\t', '\r', '\n']).len();
    if let Some(line_end) = text[content..].find('\n') {
        text.truncate(content + line_end);
    }
    text
}

/// Reads a text file as [`decode_text`] does; `-` is standard input. More than `max_bytes` is
/// refused without being read to its end. An empty file is an empty string. A named pipe is read
/// when something writes to it, as `<(command)` needs.
pub fn read_text(path: impl AsRef<Path>, max_bytes: u64) -> Result<String, FileError> {
    let path = path.as_ref();
    if path.as_os_str() == "-" {
        return read_limited(io::stdin().lock(), Path::new("standard input"), max_bytes);
    }
    let failed = |cause| FileError::reading(path, cause);
    let about = fs::metadata(path).map_err(failed)?;
    if about.is_dir() {
        return Err(FileError::Folder(path.to_owned()));
    }
    if about.len() > max_bytes {
        let size = Some(about.len());
        return Err(FileError::TooLarge { path: path.to_owned(), size, limit: max_bytes });
    }
    read_limited(File::open(path).map_err(failed)?, path, max_bytes)
}

/// [`read_text`], then [`clean_text`]: for prompts, configs, ids, schemas and receipts.
pub fn read_clean_text(path: impl AsRef<Path>, max_bytes: u64) -> Result<String, FileError> {
    read_text(path, max_bytes).map(|text| clean_text(&text))
}

fn read_limited(source: impl Read, path: &Path, limit: u64) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    source
        .take(limit.saturating_add(1))
        .read_to_end(&mut bytes)
        .map_err(|cause| FileError::reading(path, cause))?;
    let path = path.to_owned();
    if bytes.len() as u64 > limit {
        return Err(FileError::TooLarge { path, size: None, limit });
    }
    decode_text(&bytes).map_err(|cause| FileError::Text { path, cause })
}
