//! Noticing that a mapped file has been written over, as `cp` does.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// What a file was like when it was mapped.
#[derive(Debug)]
pub struct Stamp {
    path: PathBuf,
    about: Metadata,
    was_being_written: bool,
}

impl Stamp {
    /// Of a file that was mapped after `since`. `None` if the path names no regular file.
    pub fn new(path: &Path, since: SystemTime) -> Option<Self> {
        let path = fs::canonicalize(path).ok()?;
        let about = fs::metadata(&path).ok().filter(Metadata::is_file)?;
        let is_recent = |time| (since..=SystemTime::now()).contains(&time);
        Some(Self { was_being_written: about.modified().is_ok_and(is_recent), path, about })
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether its mapping may now hold other bytes. A file that was deleted, or replaced by
    /// renaming, lives on unchanged for those who have it mapped.
    pub fn is_stale(&self) -> bool {
        self.was_being_written
            || fs::metadata(&self.path).is_ok_and(|now| was_written(&self.about, &now))
    }
}

#[cfg(unix)]
fn was_written(before: &Metadata, now: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    let file = |it: &Metadata| (it.dev(), it.ino());
    let contents = |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec());
    // `cp -p` can restore both of those, but not the time of the last change. What else moves that
    // time, such as `chmod` or `ln`, shows in other ways.
    let changed = |it: &Metadata| (it.ctime(), it.ctime_nsec());
    let status = |it: &Metadata| (it.mode(), it.nlink(), it.uid(), it.gid());
    file(before) == file(now)
        && (contents(before) != contents(now)
            || changed(before) != changed(now) && status(before) == status(now))
}

/// Windows lets nobody write to a mapped file.
#[cfg(not(unix))]
fn was_written(_before: &Metadata, _now: &Metadata) -> bool {
    false
}
