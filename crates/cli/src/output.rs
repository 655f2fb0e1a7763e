//! The files that commands write: whole or not at all, and never over an input.

use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use trefoil_files::{AtomicFile, FileError, same_file};

use crate::error::{Ending, usage};
use crate::process::temporary_files;

/// A file in the making. Dropping it, or Ctrl-C, leaves nothing behind.
pub(crate) struct Output {
    flag: &'static str,
    path: PathBuf,
    file: AtomicFile,
    _listing: Listing,
}

/// A temporary file's entry in [`temporary_files`].
struct Listing(Option<PathBuf>);

impl Output {
    /// Starts the file that `flag` names, so that a path that cannot be written is found early.
    pub(crate) fn create(flag: &'static str, path: &Path) -> Result<Self> {
        if path.as_os_str() == "-" {
            return Err(usage(format!(
                "{flag} needs a file; for standard output, use /dev/stdout"
            )));
        }
        // Holding the list keeps Ctrl-C from falling between a file's creation and its listing.
        // A named pipe needs no listing, and opening it may wait for ever.
        let list = (path.is_file() || !path.exists()).then(temporary_files);
        let file = AtomicFile::create(path).map_err(|cause| failure(flag, cause))?;
        let temporary = file.temporary_path().map(Path::to_owned);
        if let Some(mut list) = list {
            list.extend(temporary.clone());
        }
        Ok(Self { flag, path: path.to_owned(), file, _listing: Listing(temporary) })
    }

    /// Refuses to replace any of `inputs`, by whatever name or link. `-` is standard input.
    pub(crate) fn spare(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<()> {
        for input in inputs {
            let input = input.as_ref();
            let file = if input.as_os_str() == "-" { Path::new("/dev/stdin") } else { input };
            if self.path.is_file() && same_file(&self.path, file) {
                let flag = self.flag;
                let path = self.path.display();
                return Err(usage(format!(
                    "{flag} {path} is an input of this command, and would be lost; choose another \
                     name"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Has `write` produce the whole file, and puts it in place. Also returns its size.
    pub(crate) fn fill<T, E: Into<Error>>(
        self,
        write: impl FnOnce(&mut Sink) -> Result<T, E>,
    ) -> Result<(T, usize)> {
        let mut sink = Sink { out: self, bytes: 0, failure: None };
        let result = write(&mut sink);
        let result = result.map_err(|cause| sink.failure.take().unwrap_or_else(|| cause.into()))?;
        sink.out.commit()?;
        Ok((result, sink.bytes))
    }

    /// Appends bytes.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|cause| self.failure(cause))
    }

    /// Goes back to the start, to write over it. A pipe cannot.
    pub(crate) fn rewind(&mut self) -> Result<()> {
        self.file.rewind().map_err(|cause| self.failure(cause))
    }

    /// Puts the finished file in place.
    pub(crate) fn commit(self) -> Result<()> {
        self.file.commit().map_err(|cause| failure(self.flag, cause))
    }

    fn failure(&self, cause: io::Error) -> Error {
        failure(self.flag, FileError::writing(&self.path, cause))
    }
}

fn failure(flag: &'static str, cause: FileError) -> Error {
    match cause {
        FileError::Write { cause, .. } if cause.kind() == ErrorKind::BrokenPipe => {
            Ending::OutputClosed.into()
        }
        _ => Error::new(cause).context(flag),
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        temporary_files().retain(|file| Some(file) != self.0.as_ref());
    }
}

/// Adapts an [`Output`] to `io::Write`. It keeps the full error, which names the flag and the path.
pub(crate) struct Sink {
    out: Output,
    bytes: usize,
    failure: Option<Error>,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).map_err(|failure| {
            self.failure = Some(failure);
            io::ErrorKind::Other
        })?;
        self.bytes += bytes.len();
        Ok(bytes.len())
    }

    /// Does nothing: [`Output::commit`] flushes.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
