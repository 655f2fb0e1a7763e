//! One repository's place in the cache, laid out as `huggingface_hub` does it:
//!
//! ```text
//! .locks/models--OWNER--REPO/HASH.lock
//! models--OWNER--REPO/blobs/HASH               a file's contents
//!                     blobs/HASH.incomplete    their start, until the download ends
//!                     snapshots/COMMIT/PATH    a link to its blob
//!                     refs/REVISION            a commit
//!                     .trefoil/COMMIT.json     ours alone: what the hub listed
//! ```
//!
//! A snapshot holds only what someone asked for, so only the listing can tell whether a model in
//! it is complete.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::thread;

use trefoil_files::{read_text, same_file, write_atomic};

use crate::listing::{Listing, MAX_LISTING_BYTES, RemoteFile};
use crate::progress::{Reporter, TICK};
use crate::safe_names::{is_commit, is_safe_path};
use crate::{HubError, Progress};

const MAX_REF_BYTES: u64 = 256;
/// The extension of a blob whose download has not ended.
pub(crate) const INCOMPLETE: &str = "incomplete";

pub(crate) struct RepoCache {
    root: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub(crate) fn new(cache: &Path, repo: &str) -> Self {
        let folder = format!("models--{}", repo.replace('/', "--"));
        Self { root: cache.join(&folder), locks: cache.join(".locks").join(folder) }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// The commit that `revision` meant when it was last downloaded.
    pub(crate) fn commit(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.to_owned());
        }
        let text = read_text(self.root.join("refs").join(revision), MAX_REF_BYTES).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    pub(crate) fn save_commit(&self, revision: &str, commit: &str) -> Result<(), HubError> {
        if is_commit(revision) || self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        save(&self.root.join("refs").join(revision), commit.as_bytes())
    }

    /// A damaged listing counts as none: the hub has another.
    pub(crate) fn listing(&self, commit: &str) -> Option<Listing> {
        let json = read_text(self.listing_path(commit), MAX_LISTING_BYTES as u64).ok()?;
        let listing: Listing = serde_json::from_str(&json).ok()?;
        let is_safe = listing.files.iter().all(|file| is_safe_path(&file.path));
        (listing.commit == commit && is_safe).then_some(listing)
    }

    pub(crate) fn save_listing(&self, listing: &Listing) -> Result<(), HubError> {
        let path = self.listing_path(&listing.commit);
        let json = serde_json::to_vec(listing).map_err(|e| HubError::writing(&path)(e.into()))?;
        save(&path, &json)
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.root.join(".trefoil").join(format!("{commit}.json"))
    }

    /// A file or folder in a snapshot; the snapshot itself if `path` is empty.
    pub(crate) fn snapshot(&self, commit: &str, path: &str) -> PathBuf {
        let mut full = self.root.join("snapshots").join(commit);
        full.extend(path.split_terminator('/'));
        full
    }

    /// The paths of the files that a snapshot has, without links whose blobs are gone.
    pub(crate) fn snapshot_files(&self, commit: &str) -> Vec<String> {
        files_under(&self.snapshot(commit, ""))
    }

    /// Those that have a snapshot.
    pub(crate) fn commits(&self) -> impl Iterator<Item = String> {
        let name = |path: PathBuf| Some(path.file_name()?.to_str()?.to_owned());
        entries(&self.root.join("snapshots")).filter_map(name).filter(|name| is_commit(name))
    }

    /// The branches and tags that meant `commit` when they were last downloaded.
    pub(crate) fn revisions_of(&self, commit: &str) -> Vec<String> {
        let mut revisions = files_under(&self.root.join("refs"));
        revisions.retain(|revision| self.commit(revision).is_some_and(|it| it == commit));
        revisions.sort();
        revisions
    }

    /// Whether a snapshot is only a link to a folder of the user's own.
    pub(crate) fn links_elsewhere(&self, commit: &str) -> bool {
        self.root.join("snapshots").is_symlink() || self.snapshot(commit, "").is_symlink()
    }

    pub(crate) fn blobs(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.root.join("blobs"))
    }

    /// Removes a snapshot's empty folders and, if it was one itself, what refers to it. None of
    /// that takes room, so a failure does not matter.
    pub(crate) fn prune_snapshot(&self, commit: &str) {
        if remove_empty_folders(&self.snapshot(commit, "")) {
            for revision in self.revisions_of(commit) {
                let _ = fs::remove_file(self.root.join("refs").join(revision));
            }
            let _ = fs::remove_file(self.listing_path(commit));
        }
    }

    /// Removes the empty folders of a repository that has no snapshot left.
    pub(crate) fn prune_root(&self) {
        if self.commits().next().is_none() {
            remove_empty_folders(&self.root);
        }
    }

    /// Removes a snapshot's file, and its blob unless another file has that too. Returns the bytes
    /// that are freed.
    pub(crate) fn remove(&self, commit: &str, path: &str) -> Result<u64, HubError> {
        let entry = self.snapshot(commit, path);
        let size = size_of_file(&entry);
        let blob = self.blobs().find(|blob| same_file(blob, &entry));
        let is_link = entry.is_symlink();
        fs::remove_file(&entry).map_err(HubError::writing(&entry))?;
        match blob {
            Some(blob) if self.is_in_use(&blob) => Ok(0),
            Some(blob) => fs::remove_file(&blob).map(|()| size).map_err(HubError::writing(&blob)),
            // It led to a file outside the cache.
            None if is_link => Ok(0),
            None => Ok(size),
        }
    }

    fn is_in_use(&self, blob: &Path) -> bool {
        self.commits().any(|commit| {
            let files = self.snapshot_files(&commit);
            files.iter().any(|file| same_file(self.snapshot(&commit, file), blob))
        })
    }

    pub(crate) fn has(&self, commit: &str, file: &RemoteFile) -> bool {
        has_size(&self.snapshot(commit, &file.path), file.size)
    }

    pub(crate) fn blob(&self, file: &RemoteFile) -> PathBuf {
        self.root.join("blobs").join(&file.hash)
    }

    /// The sole right to write a blob, which lasts until the result is dropped or the process
    /// dies. `None` if someone else has it.
    pub(crate) fn try_lock(&self, hash: &str) -> Result<Option<File>, HubError> {
        let path = self.locks.join(format!("{hash}.lock"));
        create_parent(&path)?;
        let lock = File::options().create(true).write(true).truncate(false).open(&path);
        let lock = lock.map_err(HubError::writing(&path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(HubError::writing(&path)(cause)),
        }
    }

    /// Waits for that right.
    pub(crate) fn lock(&self, file: &RemoteFile, to: &mut Reporter<'_>) -> Result<File, HubError> {
        loop {
            // Opened anew each time, because `huggingface_hub` may delete the file when it unlocks it.
            if let Some(lock) = self.try_lock(&file.hash)? {
                return Ok(lock);
            }
            to.report(Progress::Waiting { file: &file.path })?;
            thread::sleep(TICK);
        }
    }

    /// Puts a finished blob into a snapshot. The caller holds its lock.
    pub(crate) fn link(&self, commit: &str, file: &RemoteFile) -> Result<(), HubError> {
        if self.has(commit, file) {
            return Ok(());
        }
        let link = self.snapshot(commit, &file.path);
        let blob = self.blob(file);
        create_parent(&link)?;
        if link.symlink_metadata().is_ok() {
            fs::remove_file(&link).map_err(HubError::writing(&link))?;
        }
        // Relative, so that the cache can be moved or mounted elsewhere.
        let to_root = "../".repeat(file.path.split('/').count() + 1);
        symlink(&format!("{to_root}blobs/{}", file.hash), &link)
            .or_else(|_| fs::hard_link(&blob, &link))
            .or_else(|_| fs::rename(&blob, &link))
            .map_err(HubError::writing(&link))
    }
}

#[cfg(unix)]
fn symlink(target: &str, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

/// Windows grants symbolic links to few users.
#[cfg(not(unix))]
fn symlink(_target: &str, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// None, if the folder cannot be read.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_real_folder(path: &Path) -> bool {
    path.is_dir() && !path.is_symlink()
}

/// Their paths from `root`, at any depth.
fn files_under(root: &Path) -> Vec<String> {
    let mut files = Vec::new();
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        for entry in entries(&root.join(&folder)) {
            let path = format!("{folder}{}", entry.file_name().unwrap_or_default().display());
            if is_real_folder(&entry) {
                folders.push(path + "/");
            } else if entry.is_file() && is_safe_path(&path) {
                files.push(path);
            }
        }
    }
    files
}

/// Says whether `folder` itself is gone.
fn remove_empty_folders(folder: &Path) -> bool {
    for inner in entries(folder).filter(|entry| is_real_folder(entry)) {
        remove_empty_folders(&inner);
    }
    fs::remove_dir(folder).is_ok()
}

/// 0, if it cannot be read.
pub(crate) fn size_of_file(path: &Path) -> u64 {
    path.metadata().map_or(0, |about| about.len())
}

pub(crate) fn has_size(path: &Path, size: u64) -> bool {
    path.metadata().is_ok_and(|about| about.is_file() && about.len() == size)
}

pub(crate) fn create_parent(path: &Path) -> Result<(), HubError> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map_err(HubError::writing(folder))
}

fn save(path: &Path, bytes: &[u8]) -> Result<(), HubError> {
    create_parent(path)?;
    write_atomic(path, bytes).map_err(HubError::Cache)
}
