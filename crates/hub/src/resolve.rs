//! From a name to a path: the cache first, then the hub.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use trefoil_gguf::Outline;
use trefoil_load::{LoadError, check_config, check_outline};

use crate::cache::{RepoCache, has_size};
use crate::download::Download;
use crate::http::Client;
use crate::listing::{Listing, RemoteFile};
use crate::name::Choice;
use crate::progress::{Reporter, Retries};
use crate::select::{TOOL_TEMPLATE, is_of_modules, select};
use crate::{HubError, ModelName, Progress, Settings, Unsupported, header};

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

/// The files of one model in a listing.
struct Chosen<'l> {
    /// The file or folder to open.
    path: PathBuf,
    /// A folder's `config.json` and other small files. A GGUF model has none.
    describing: Vec<&'l RemoteFile>,
    large: Vec<&'l RemoteFile>,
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
            Ok(Chosen { path, describing, large }) => {
                // Release 0.1.0 fetched none of these, and what it cached must still open offline.
                let may_lack = |file: &RemoteFile| {
                    self.hub.settings.offline
                        && (is_of_modules(&file.path) || file.path.ends_with(TOOL_TEMPLATE))
                };
                let mut files = describing.iter().chain(&large).filter(|file| !may_lack(file));
                Ok(files.all(|file| self.cache.has(&commit, file)).then_some(path))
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

    fn choose<'l>(&self, listing: &'l Listing) -> Result<Chosen<'l>, HubError> {
        let selection = select(self.name, listing.files.iter().map(|file| file.path.as_str()))?;
        let by_path: HashMap<_, _> = listing.files.iter().map(|file| (&file.path, file)).collect();
        let mut describing: Vec<_> = selection.files.iter().map(|path| by_path[path]).collect();
        let large = describing.split_off(selection.describing);
        let path = self.cache.snapshot(&listing.commit, &selection.entry);
        Ok(Chosen { path, describing, large })
    }

    fn install(&mut self, listing: &Listing) -> Result<PathBuf, HubError> {
        let chosen = self.choose(listing)?;
        let commit = &listing.commit;
        if self.hub.settings.verifies {
            let mut files = chosen.describing.iter().chain(&chosen.large);
            files.try_for_each(|file| self.discard_if_damaged(commit, file))?;
        }
        for file in &chosen.describing {
            self.install_file(commit, file)?;
        }
        self.check(commit, &chosen)?;
        for file in &chosen.large {
            self.install_file(commit, file)?;
        }
        self.cache.save_listing(listing)?;
        Ok(chosen.path)
    }

    /// Asks the loader whether the model can run, if that could save a download.
    fn check(&mut self, commit: &str, chosen: &Chosen<'_>) -> Result<(), HubError> {
        let policy = self.hub.settings.unsupported;
        let is_here = |file: &&RemoteFile| {
            self.cache.has(commit, file)
                || (file.has_valid_hash() && has_size(&self.cache.blob(file), file.size))
        };
        if policy == Unsupported::Ignore || chosen.large.iter().all(is_here) {
            return Ok(());
        }
        let refusal = match chosen.describing[..] {
            [] => self.gguf_refusal(commit, &chosen.large)?,
            _ => check_config(&chosen.path).err(),
        };
        match refusal {
            None => Ok(()),
            Some(cause) if policy == Unsupported::Warn => {
                self.reporter.report(Progress::Unsupported { cause: &cause })
            }
            Some(cause) => {
                Err(HubError::Unsupported { name: self.name.to_string(), cause: cause.into() })
            }
        }
    }

    /// Why the loader would refuse these parts. The first has the keys, but any may have a tensor
    /// of an unknown type.
    fn gguf_refusal(
        &mut self,
        commit: &str,
        parts: &[&RemoteFile],
    ) -> Result<Option<LoadError>, HubError> {
        let repo = &self.name.repo;
        let mut headers = Vec::new();
        for part in parts {
            let download = Download::new(&self.hub.client, repo, commit, part);
            match header::fetch(&download, self.hub.settings.retry_delay, &mut self.reporter)? {
                Some(Ok(header)) => headers.push(header),
                Some(Err(fault)) => return Ok(Some(fault.into())),
                None => return Ok(None),
            }
        }
        let name = format!("{repo}:{}", parts[0].path);
        let outline = Outline::new(headers).map_err(LoadError::from);
        Ok(outline.and_then(|outline| check_outline(&outline, Path::new(&name))).err())
    }

    fn discard_if_damaged(&mut self, commit: &str, file: &RemoteFile) -> Result<(), HubError> {
        let download = Download::new(&self.hub.client, &self.name.repo, commit, file);
        download.check_hash(&mut self.reporter)?;
        let _lock = self.cache.lock(file, &mut self.reporter)?;
        let blob = self.cache.blob(file);
        let entry = self.cache.snapshot(commit, &file.path);
        // Where links are not to be had, the snapshot has a file of its own.
        let copy = Some(entry)
            .filter(|entry| !trefoil_files::same_file(entry, &blob) || !entry.is_symlink());
        for path in [blob].into_iter().chain(copy) {
            if download.is_damaged(&path, &mut self.reporter)? {
                self.reporter.report(Progress::Damaged { file: &file.path })?;
                std::fs::remove_file(&path).map_err(HubError::writing(&path))?;
            }
        }
        Ok(())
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
