//! Writing a file beside its target, and renaming it when it is whole.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::FileError;

/// Names of files that the shell has opened for us. Renaming over the file behind one would
/// discard what `>>` was to keep.
const OPEN_DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
/// As many symbolic links in a row as Linux follows.
const MAX_LINKS: usize = 40;

/// A buffered file that appears whole on [`commit`](Self::commit), or not at all.
///
/// The bytes go to a temporary file beside the target, which is synced and renamed over it, or
/// removed on drop. A replaced file keeps its permissions, and a symbolic link to it stays a link.
///
/// A target that cannot be replaced (`/dev/stdout`, `/dev/null`, a named pipe) is written
/// directly, and cannot seek.
#[derive(Debug)]
pub struct AtomicFile {
    out: BufWriter<File>,
    path: PathBuf,
    staging: Option<Staging>,
}

#[derive(Debug)]
struct Staging {
    temporary: TempPath,
    target: PathBuf,
}

impl AtomicFile {
    /// Starts writing `path`. A missing folder or permission is reported now, before any work.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let (file, staging) = open(path).map_err(|cause| FileError::writing(path, cause))?;
        Ok(Self { out: BufWriter::new(file), path: path.to_owned(), staging })
    }

    /// The temporary file, for a signal handler to remove if it exits without running `drop`.
    pub fn temporary_path(&self) -> Option<&Path> {
        self.staging.as_ref().map(|staging| &*staging.temporary)
    }

    /// Puts the finished file in place.
    pub fn commit(self) -> Result<(), FileError> {
        finish(self.out, self.staging).map_err(|cause| FileError::writing(&self.path, cause))
    }
}

/// Writes `bytes` to `path` through an [`AtomicFile`].
pub fn write_atomic(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<(), FileError> {
    let path = path.as_ref();
    let mut file = AtomicFile::create(path)?;
    file.write_all(bytes.as_ref()).map_err(|cause| FileError::writing(path, cause))?;
    file.commit()
}

fn open(path: &Path) -> io::Result<(File, Option<Staging>)> {
    let target = follow_links(path)?;
    let old = match fs::metadata(path) {
        Ok(old) => old,
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            if path.to_string_lossy().ends_with(std::path::is_separator) {
                return Err(ErrorKind::IsADirectory.into());
            }
            return stage(target, None);
        }
        Err(cause) => return Err(cause),
    };
    if old.is_dir() {
        Err(ErrorKind::IsADirectory.into())
    } else if !old.is_file() || is_open_descriptor(&target) {
        Ok((File::options().append(true).open(path)?, None))
    } else if old.permissions().readonly() {
        Err(ErrorKind::PermissionDenied.into())
    } else {
        stage(target, Some(old))
    }
}

/// Where a write to `path` would land, even if nothing is there yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        match fs::read_link(&path) {
            Ok(next) if !is_open_descriptor(&path) => path = path.with_file_name(next),
            _ => break,
        }
    }
    Ok(path)
}

fn is_open_descriptor(path: &Path) -> bool {
    OPEN_DESCRIPTORS.iter().any(|name| path.starts_with(name))
}

fn stage(target: PathBuf, old: Option<Metadata>) -> io::Result<(File, Option<Staging>)> {
    let folder = target.parent().ok_or(ErrorKind::IsADirectory)?;
    // Opening the file ourselves gives it the usual permissions, where tempfile's are private.
    let (file, temporary) = tempfile::Builder::new()
        .prefix(".trefoil-")
        .suffix(".partial")
        .make_in(folder, |path| File::create_new(path))?
        .into_parts();
    if let Some(old) = old.filter(|old| permissions_differ(old, &file)) {
        file.set_permissions(old.permissions())?;
    }
    Ok((file, Some(Staging { temporary, target })))
}

/// FAT and some network file systems give every file one mode, and refuse to be asked for any.
fn permissions_differ(old: &Metadata, new: &File) -> bool {
    !new.metadata().is_ok_and(|new| new.permissions() == old.permissions())
}

fn finish(out: BufWriter<File>, staging: Option<Staging>) -> io::Result<()> {
    let file = out.into_inner().map_err(|failure| failure.into_error())?;
    let Some(Staging { temporary, target }) = staging else {
        return Ok(());
    };
    file.sync_all()?;
    drop(file);
    temporary.persist(&target).map_err(|failure| failure.error)?;
    // Makes the rename itself durable where folders can be synced. The file is whole either way.
    if let Some(Ok(folder)) = target.parent().map(File::open) {
        let _ = folder.sync_all();
    }
    Ok(())
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl Seek for AtomicFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match self.staging {
            Some(_) => self.out.seek(to),
            None => Err(ErrorKind::NotSeekable.into()),
        }
    }
}
