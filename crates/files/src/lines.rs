//! Reading a text of any size line by line, whichever editor saved it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{DecodeError, FileError};

const BUFFER_BYTES: usize = 64 << 10;

/// The lines of a file in UTF-8, or in UTF-16 with a byte-order mark. LF, CRLF or CR ends a line.
pub struct Lines {
    reader: BufReader<Box<dyn Read>>,
    path: PathBuf,
    max_bytes: usize,
    /// The number of the latest line, from 1.
    number: usize,
    /// Whether that line ended in CR, so that an LF may be left of its end.
    after_cr: bool,
    /// Whether the rest of a line that was too long is still to pass.
    in_long_line: bool,
}

impl Lines {
    /// `-` is standard input. A line of more than `max_bytes` is an error, after which the next can
    /// be read.
    pub fn open(path: &Path, max_bytes: usize) -> Result<Self, FileError> {
        if path.as_os_str() == "-" {
            return Ok(Self::new(io::stdin(), Path::new("standard input"), max_bytes));
        }
        let file = File::open(path).map_err(|cause| FileError::reading(path, cause))?;
        Ok(Self::new(file, path, max_bytes))
    }

    fn new(source: impl Read + 'static, path: &Path, max_bytes: usize) -> Self {
        let decoded =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let reader = BufReader::with_capacity(BUFFER_BYTES, Box::new(decoded) as Box<dyn Read>);
        Self {
            reader,
            path: path.to_owned(),
            max_bytes,
            number: 0,
            after_cr: false,
            in_long_line: false,
        }
    }

    /// What messages call the file.
    pub fn name(&self) -> &Path {
        &self.path
    }

    /// Whether some of the next line has arrived already.
    pub fn has_more_at_hand(&self) -> bool {
        self.reader.buffer().iter().any(|byte| !byte.is_ascii_whitespace())
    }

    /// The next line's number and its text, without its end.
    pub fn next_line(&mut self) -> Result<Option<(usize, String)>, FileError> {
        self.number += 1;
        let mut bytes = Vec::new();
        loop {
            let buffer = self.reader.fill_buf().map_err(|it| FileError::reading(&self.path, it))?;
            if std::mem::take(&mut self.after_cr) && buffer.starts_with(b"\n") {
                self.reader.consume(1);
                continue;
            }
            if buffer.is_empty() && bytes.is_empty() {
                return Ok(None);
            }
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let len = end.unwrap_or(buffer.len());
            let is_whole = end.is_some() || buffer.is_empty();
            if !self.in_long_line {
                bytes.extend_from_slice(&buffer[..len]);
            }
            self.after_cr = buffer.get(len) == Some(&b'\r');
            self.reader.consume(len + usize::from(end.is_some()));
            if self.in_long_line {
                self.in_long_line = !is_whole;
                continue;
            }

            let line = self.number;
            if bytes.len() > self.max_bytes {
                self.in_long_line = !is_whole;
                return Err(FileError::LongLine {
                    path: self.path.clone(),
                    line,
                    limit: self.max_bytes,
                });
            }
            if is_whole {
                let cause = DecodeError { encoding: "UTF-8" };
                let invalid = |_| FileError::LineText { path: self.path.clone(), line, cause };
                return Ok(Some((line, String::from_utf8(bytes).map_err(invalid)?)));
            }
        }
    }
}
