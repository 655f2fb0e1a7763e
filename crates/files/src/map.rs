//! Lending a file's bytes without copying them.

use std::fs::{self, File};
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;

use crate::FileError;

/// Maps a file read-only. The bytes start on a page boundary, and stay mapped for as long as any
/// clone or slice of them lives.
///
/// Replacing or deleting the file afterwards is harmless. Cutting it short in place makes the
/// next read of a lost page raise `SIGBUS`, which a binary should catch and report.
pub fn map(path: impl AsRef<Path>) -> Result<Bytes, FileError> {
    let path = path.as_ref();
    let failed = |cause| FileError::reading(path, cause);
    // Look before opening: opening a named pipe waits for a writer.
    let about = fs::metadata(path).map_err(failed)?;
    if about.is_dir() {
        return Err(FileError::Folder(path.to_owned()));
    }
    if !about.is_file() {
        return Err(FileError::NotRegular(path.to_owned()));
    }
    let file = File::open(path).map_err(failed)?;
    if about.len() == 0 {
        return Err(FileError::Empty(path.to_owned()));
    }
    #[allow(unsafe_code)]
    // SAFETY: the mapping is read-only, and Trefoil never changes a finished file in place: it
    // writes beside it and renames. That no other process does so cannot be enforced; it is the
    // condition on which every program that maps files runs.
    let mapping = unsafe { Mmap::map(&file) }.map_err(failed)?;
    // Where the file system can, what is read from the disk now arrives in huge pages, which
    // stream faster.
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::HugePage);
    Ok(Bytes::from_owner(mapping))
}
