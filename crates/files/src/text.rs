//! Reading text, whichever editor saved it.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;

use crate::{DecodeError, FileError};

/// Decodes UTF-8, or UTF-16 that has a byte-order mark. The mark is dropped; line ends are kept.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if is_malformed { Err(DecodeError { encoding: encoding.name() }) } else { Ok(text) }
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
    decode_text(&bytes).map(Cow::into_owned).map_err(|cause| FileError::Text { path, cause })
}
