//! From a name to a path: the cache first, then the hub.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::PathBuf;

use crate::cache::{RepoCache, has_size};
use crate::download::Download;
use crate::http::Client;
use crate::listing::{Listing, RemoteFile};
use crate::name::Choice;
use crate::progress::{Reporter, Retries};
use crate::select::select;
use crate::{HubError, ModelName, Progress, Settings};

/// The hub and the local cache of it. Any number of threads and processes may share a cache.
pub struct Hub {
    settings: Settings,
    client: Client,
}

impl Hub {
    /// Checks the settings. Touches neither the network nor the disk.
    pub fn new(settings: Settings) -> Result<Self, HubError> {
        Ok(Self { client: Client::new(&settings)?, settings })
    }

    /// The path of the model's GGUF file (its first part, if it is split) or of its folder,
    /// downloaded if need be. `progress` cancels by returning `Break`.
    ///
    /// A model that this crate cached needs no network. Of one that another program cached, the
    /// hub is asked once whether it is complete, unless the name is that of a file.
    pub fn resolve(
        &self,
        name: &ModelName,
        mut progress: impl FnMut(Progress<'_>) -> ControlFlow<()>,
    ) -> Result<PathBuf, HubError> {
        let mut resolution = self.resolution(name, &mut progress);
        if let Some(path) = resolution.find_cached()? {
            Ok(path)
        } else if self.settings.offline {
            Err(HubError::NotCached(name.to_string()))
        } else {
            resolution.pull()
        }
    }

    /// Like [`resolve`](Self::resolve), but asks the hub for the newest version, and downloads the
    /// files that have changed. The cached version stays in use until the new one is complete.
    pub fn pull(
        &self,
        name: &ModelName,
        mut progress: impl FnMut(Progress<'_>) -> ControlFlow<()>,
    ) -> Result<PathBuf, HubError> {
        if self.settings.offline {
            return Err(HubError::Offline(name.to_string()));
        }
        self.resolution(name, &mut progress).pull()
    }

    fn resolution<'a>(
        &'a self,
        name: &'a ModelName,
        progress: &'a mut dyn FnMut(Progress<'_>) -> ControlFlow<()>,
    ) -> Resolution<'a> {
        let cache = RepoCache::new(&self.settings.cache, &name.repo);
        Resolution { hub: self, name, cache, reporter: Reporter(progress) }
    }
}

/// One name on its way to a path.
struct Resolution<'a> {
    hub: &'a Hub,
    name: &'a ModelName,
    cache: RepoCache,
    reporter: Reporter<'a>,
}

impl Resolution<'_> {
    fn find_cached(&mut self) -> Result<Option<PathBuf>, HubError> {
        let Some(commit) = self.cache.commit(&self.name.revision) else { return Ok(None) };
        let Some(listing) = self.cache.listing(&commit) else { return self.adopt(&commit) };
        match self.choose(&listing) {
            Ok((path, files)) => {
                Ok(files.iter().all(|file| self.cache.has(&commit, file)).then_some(path))
            }
            Err(error) if self.hub.settings.offline => Err(error),
            // The repository may have changed since.
            Err(_) => Ok(None),
        }
    }

    /// Uses a snapshot that another program made, after adding what it lacks: a chat template,
    /// say, whose absence would change answers with no error.
    fn adopt(&mut self, commit: &str) -> Result<Option<PathBuf>, HubError> {
        let offline = self.hub.settings.offline;
        let files = self.cache.snapshot_files(commit);
        let path = match select(self.name, files.iter().map(String::as_str)) {
            Ok(selection) => self.cache.snapshot(commit, &selection.entry),
            Err(error @ HubError::Ambiguous { .. }) if offline => return Err(error),
            Err(_) => return Ok(None),
        };
        if offline || matches!(self.name.choice, Choice::File(_)) {
            return Ok(Some(path));
        }
        match self.list(commit, Retries::none()).and_then(|listing| self.install(&listing)) {
            Ok(path) => Ok(Some(path)),
            Err(error @ (HubError::Cancelled | HubError::Ambiguous { .. })) => Err(error),
            Err(cause) => {
                self.reporter.report(Progress::UsingCache { cause: &cause })?;
                Ok(Some(path))
            }
        }
    }

    fn pull(&mut self) -> Result<PathBuf, HubError> {
        let revision = &self.name.revision;
        let listing = self.list(revision, Retries::new(self.hub.settings.retry_delay))?;
        let path = self.install(&listing)?;
        self.cache.save_commit(revision, &listing.commit)?;
        Ok(path)
    }

    fn list(&mut self, revision: &str, mut retries: Retries) -> Result<Listing, HubError> {
        loop {
            match Listing::fetch(&self.hub.client, &self.name.repo, revision, &mut self.reporter) {
                Err(cause) => retries.wait(cause, &mut self.reporter)?,
                listing => return listing,
            }
        }
    }

    /// The path to open, and the files that must be there.
    fn choose<'l>(&self, listing: &'l Listing) -> Result<(PathBuf, Vec<&'l RemoteFile>), HubError> {
        let selection = select(self.name, listing.files.iter().map(|file| file.path.as_str()))?;
        let by_path: HashMap<_, _> = listing.files.iter().map(|file| (&file.path, file)).collect();
        let files = selection.files.iter().map(|path| by_path[path]).collect();
        Ok((self.cache.snapshot(&listing.commit, &selection.entry), files))
    }

    fn install(&mut self, listing: &Listing) -> Result<PathBuf, HubError> {
        let (path, files) = self.choose(listing)?;
        for file in files {
            self.install_file(&listing.commit, file)?;
        }
        self.cache.save_listing(listing)?;
        Ok(path)
    }

    fn install_file(&mut self, commit: &str, file: &RemoteFile) -> Result<(), HubError> {
        if self.cache.has(commit, file) {
            return Ok(());
        }
        let download = Download::new(&self.hub.client, &self.name.repo, commit, file);
        download.check_hash(&mut self.reporter)?;
        let _lock = self.cache.lock(file, &mut self.reporter)?;
        // Whoever held the lock before us may have done the work.
        let blob = self.cache.blob(file);
        if !self.cache.has(commit, file) && !has_size(&blob, file.size) {
            download.run(&blob, self.hub.settings.retry_delay, &mut self.reporter)?;
        }
        self.cache.link(commit, file)
    }
}
