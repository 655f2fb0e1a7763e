//! Fetching one file. It grows as `HASH.incomplete`, and becomes `HASH` once that is its hash.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha1::Sha1;
use sha2::{Digest, Sha256};
use url::Url;

use crate::cache::{INCOMPLETE, create_parent};
use crate::http::{Client, Response, escape};
use crate::listing::{RemoteFile, SHA_1_DIGITS};
use crate::progress::{Reporter, Retries};
use crate::{HubError, Progress};

const REREAD_BYTES: usize = 1 << 20;

pub(crate) struct Download<'a> {
    client: &'a Client,
    pub file: &'a RemoteFile,
    url: Url,
    /// What messages call it.
    pub what: String,
}

impl<'a> Download<'a> {
    pub(crate) fn new(client: &'a Client, repo: &str, commit: &str, file: &'a RemoteFile) -> Self {
        let path = file.path.split('/').map(escape).collect::<Vec<_>>().join("/");
        let url = client.url(&format!("{repo}/resolve/{commit}/{path}"));
        Self { client, file, url, what: format!("{repo}:{}", file.path) }
    }

    /// Checks that the listed hash is one, and so is safe as a file name.
    pub(crate) fn check_hash(&self, reporter: &mut Reporter<'_>) -> Result<(), HubError> {
        if self.file.has_valid_hash() {
            return Ok(());
        }
        // If it is masked because the model is gated, asking for the file gets the real reason.
        Err(self.request(0, reporter)?.bad("listed a malformed hash"))
    }

    /// Downloads to `blob`, whose lock the caller holds.
    pub(crate) fn run(
        &self,
        blob: &Path,
        retry_delay: Duration,
        reporter: &mut Reporter<'_>,
    ) -> Result<(), HubError> {
        let mut partial = Partial::open(blob.with_extension(INCOMPLETE), self.file)?;
        while partial.reread()? {
            reporter.report(self.state(partial.len))?;
        }
        let resumed = partial.len > 0;
        self.fill(&mut partial, retry_delay, reporter)?;
        if resumed && partial.hash() != self.file.hash {
            // The fault may lie in what the earlier run left.
            partial.clear()?;
            self.fill(&mut partial, retry_delay, reporter)?;
        }
        let expected = self.file.hash.clone();
        let found = partial.hash();
        let Partial { out, path, .. } = partial;
        if found != expected {
            drop(out);
            fs::remove_file(&path).map_err(HubError::writing(&path))?;
            return Err(HubError::Corrupt { what: self.what.clone(), expected, found });
        }
        out.sync_all().map_err(HubError::writing(&path))?;
        drop(out);
        fs::rename(&path, blob).map_err(HubError::writing(blob))
    }

    /// Whether the file at `path` is there, and has not the listed hash.
    pub(crate) fn is_damaged(&self, path: &Path, to: &mut Reporter<'_>) -> Result<bool, HubError> {
        let Ok(out) = File::open(path) else { return Ok(false) };
        let RemoteFile { path: file, size: total, hash, .. } = self.file;
        if out.metadata().is_ok_and(|about| about.len() != *total) {
            return Ok(true);
        }
        let mut cached = Partial::of(out, path.to_owned(), self.file);
        while cached.reread()? {
            to.report(Progress::Verifying { file, done: cached.len, total: *total })?;
        }
        Ok(cached.hash() != *hash)
    }

    fn fill(
        &self,
        partial: &mut Partial<'_>,
        retry_delay: Duration,
        reporter: &mut Reporter<'_>,
    ) -> Result<(), HubError> {
        let mut retries = Retries::new(retry_delay);
        let mut furthest = partial.len;
        while partial.len < self.file.size {
            let Err(cause) = self.attempt(partial, reporter) else { break };
            // A poor connection may drop any number of times, as long as it gets further.
            if partial.len > furthest {
                retries = Retries::new(retry_delay);
                furthest = partial.len;
            }
            retries.wait(cause, reporter)?;
        }
        Ok(())
    }

    fn attempt(&self, partial: &mut Partial<'_>, to: &mut Reporter<'_>) -> Result<(), HubError> {
        let size = self.file.size;
        let response = self.request(partial.len, to)?;
        if response.status != 206 {
            partial.clear()?;
        } else if !response.starts_at(partial.len) {
            partial.clear()?;
            return Err(response.broken("it resumed at the wrong place"));
        }
        while let Some(chunk) = response.chunk(to, self.state(partial.len))? {
            if partial.len + chunk.len() as u64 > size {
                partial.clear()?;
                return Err(response.bad(format!("sent more than the {size} bytes that it listed")));
            }
            partial.append(&chunk)?;
        }
        if partial.len < size {
            return Err(response.broken(format!("it ended at {} of {size} bytes", partial.len)));
        }
        Ok(())
    }

    fn request(&self, from: u64, reporter: &mut Reporter<'_>) -> Result<Response, HubError> {
        let range = (from > 0).then(|| format!("{from}-"));
        self.get(range.as_deref(), reporter, self.state(from))
    }

    pub(crate) fn get(
        &self,
        range: Option<&str>,
        reporter: &mut Reporter<'_>,
        state: Progress<'_>,
    ) -> Result<Response, HubError> {
        self.client.get(&self.what, &self.url, range, reporter, state)
    }

    fn state(&self, done: u64) -> Progress<'a> {
        Progress::Downloading { file: &self.file.path, done, total: self.file.size }
    }
}

/// The unfinished file, with the length and hash of its bytes so far.
struct Partial<'a> {
    file: &'a RemoteFile,
    path: PathBuf,
    out: File,
    len: u64,
    hasher: Hasher,
}

impl<'a> Partial<'a> {
    fn open(path: PathBuf, file: &'a RemoteFile) -> Result<Self, HubError> {
        create_parent(&path)?;
        let out = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let out = out.map_err(HubError::writing(&path))?;
        Ok(Self::of(out, path, file))
    }

    fn of(out: File, path: PathBuf, file: &'a RemoteFile) -> Self {
        Self { file, path, out, len: 0, hasher: Hasher::new(file) }
    }

    /// Takes in more of what an earlier run left. Returns whether there was any.
    fn reread(&mut self) -> Result<bool, HubError> {
        let mut buffer = vec![0; REREAD_BYTES];
        let len = self.out.read(&mut buffer).map_err(HubError::writing(&self.path))?;
        self.absorb(&buffer[..len]);
        if self.len > self.file.size {
            self.clear()?;
        }
        Ok(len > 0)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<(), HubError> {
        self.out.write_all(bytes).map_err(HubError::writing(&self.path))?;
        self.absorb(bytes);
        Ok(())
    }

    fn clear(&mut self) -> Result<(), HubError> {
        self.len = 0;
        self.hasher = Hasher::new(self.file);
        self.out.set_len(0).and_then(|()| self.out.rewind()).map_err(HubError::writing(&self.path))
    }

    fn absorb(&mut self, bytes: &[u8]) {
        self.len += bytes.len() as u64;
        match &mut self.hasher {
            Hasher::Git(hasher) => hasher.update(bytes),
            Hasher::Large(hasher) => hasher.update(bytes),
        }
    }

    fn hash(&self) -> String {
        let digest = match self.hasher.clone() {
            Hasher::Git(hasher) => hasher.finalize().to_vec(),
            Hasher::Large(hasher) => hasher.finalize().to_vec(),
        };
        digest.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

#[derive(Clone)]
enum Hasher {
    Git(Sha1),
    Large(Sha256),
}

impl Hasher {
    fn new(file: &RemoteFile) -> Self {
        match file.hash.len() {
            SHA_1_DIGITS => Self::Git(Sha1::new_with_prefix(format!("blob {}\0", file.size))),
            _ => Self::Large(Sha256::new()),
        }
    }
}
