//! What unfinished downloads have left in one repository's cache.
//!
//! A partial blob is named by its hash alone, and the listing that would give its file's name is
//! saved only at the end. So all that is left goes by one name, `owner/repo:incomplete`.

use std::fs;
use std::path::PathBuf;

use crate::HubError;
use crate::cache::{INCOMPLETE, RepoCache, size_of_file};
use crate::name::is_gguf;
use crate::select::numbering;

pub(crate) struct Leftovers<'a> {
    cache: &'a RepoCache,
    partial_blobs: Vec<PathBuf>,
    /// The commit and the path of each whole part of a split model that lacks another part.
    stray_parts: Vec<(String, String)>,
}

impl<'a> Leftovers<'a> {
    pub(crate) fn name(repo: &str) -> String {
        format!("{repo}:{INCOMPLETE}")
    }

    pub(crate) fn find(cache: &'a RepoCache) -> Self {
        let is_partial = |blob: &PathBuf| blob.extension().is_some_and(|it| it == INCOMPLETE);
        let partial_blobs = cache.blobs().filter(is_partial).collect();
        let mut stray_parts = Vec::new();
        for commit in cache.commits().filter(|commit| !cache.links_elsewhere(commit)) {
            let mut weights = cache.snapshot_files(&commit);
            weights.retain(|file| is_gguf(file) || file.ends_with(".safetensors"));
            let strays = weights.iter().filter(|file| lacks_a_sibling(file, &weights));
            stray_parts.extend(strays.map(|file| (commit.clone(), file.clone())));
        }
        Self { cache, partial_blobs, stray_parts }
    }

    pub(crate) fn bytes(&self) -> u64 {
        let parts = self.stray_parts.iter().map(|(commit, file)| self.cache.snapshot(commit, file));
        self.partial_blobs.iter().cloned().chain(parts).map(|path| size_of_file(&path)).sum()
    }

    /// Removes all or, while a download runs, nothing. Returns the bytes that are freed.
    pub(crate) fn remove(self, repo: &str) -> Result<u64, HubError> {
        if self.partial_blobs.is_empty() && self.stray_parts.is_empty() {
            return Err(HubError::Absent(Self::name(repo)));
        }
        // `huggingface_hub` may put a suffix after the hash, so two blobs can share a lock.
        let mut hashes: Vec<_> =
            self.partial_blobs.iter().filter_map(|blob| blob.file_prefix()?.to_str()).collect();
        hashes.sort_unstable();
        hashes.dedup();
        let lock = |hash| self.cache.try_lock(hash)?.ok_or_else(|| HubError::Busy(repo.to_owned()));
        let _locks = hashes.into_iter().map(lock).collect::<Result<Vec<_>, _>>()?;

        let mut freed = 0;
        for blob in &self.partial_blobs {
            freed += size_of_file(blob);
            fs::remove_file(blob).map_err(HubError::writing(blob))?;
        }
        for (commit, file) in &self.stray_parts {
            freed += self.cache.remove(commit, file)?;
            self.cache.prune_snapshot(commit);
        }
        self.cache.prune_root();
        Ok(freed)
    }
}

/// Whether `file` is one of several parts, of which `files` has not all.
fn lacks_a_sibling(file: &str, files: &[String]) -> bool {
    numbering(file).is_some_and(|(stem, count)| {
        files.iter().filter(|other| numbering(other) == Some((stem, count))).count() < count
    })
}
