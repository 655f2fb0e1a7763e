//! Asking the hub what a repository holds. Names and hashes in the answer become paths in the
//! cache, so none is used before it is checked.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::http::{Client, escape};
use crate::progress::Reporter;
use crate::safe_names::{is_commit, is_hex, is_safe_path};
use crate::{HubError, Progress};

/// The most that the pages of a listing may hold together.
pub(crate) const MAX_LISTING_BYTES: usize = 64 << 20;
/// The hub lists a thousand files a page.
const MAX_PAGES: usize = 100;
pub(crate) const SHA_1_DIGITS: usize = 40;
const SHA_256_DIGITS: usize = 64;

/// A repository's files at one commit.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    pub commit: String,
    pub files: Vec<RemoteFile>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RemoteFile {
    pub path: String,
    pub size: u64,
    /// The SHA-256 of a large file, or Git's id for a small one; it names the blob in the cache.
    /// The hub masks it for those who may not read a gated model.
    pub hash: String,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
    size: u64,
}

impl Listing {
    pub(crate) fn fetch(
        client: &Client,
        repo: &str,
        revision: &str,
        reporter: &mut Reporter<'_>,
    ) -> Result<Self, HubError> {
        let bad =
            |problem: &str| HubError::BadAnswer { what: repo.into(), problem: problem.into() };
        let url = client.url(&format!("api/models/{repo}/revision/{}", escape(revision)));
        let mut room = MAX_LISTING_BYTES;
        let (Revision { sha: commit }, _) = get_page(client, repo, &url, &mut room, reporter)?;
        if !is_commit(&commit) {
            return Err(bad("named a malformed commit"));
        }
        let mut url = client.url(&format!("api/models/{repo}/tree/{commit}"));
        url.set_query(Some("recursive=true"));
        let mut files = Vec::new();
        for _ in 0..MAX_PAGES {
            let (entries, next) =
                get_page::<Vec<TreeEntry>>(client, repo, &url, &mut room, reporter)?;
            files.extend(entries.into_iter().filter_map(TreeEntry::into_file));
            match next {
                Some(next) => url = next,
                None => return Ok(Self { commit, files }),
            }
        }
        Err(bad("lists files without end"))
    }
}

impl RemoteFile {
    pub(crate) fn has_valid_hash(&self) -> bool {
        is_hex(&self.hash, SHA_1_DIGITS) || is_hex(&self.hash, SHA_256_DIGITS)
    }
}

impl TreeEntry {
    fn into_file(self) -> Option<RemoteFile> {
        let (hash, size) = self.lfs.map_or((self.oid, self.size), |lfs| (lfs.oid, lfs.size));
        let usable = self.kind == "file" && is_safe_path(&self.path);
        usable.then_some(RemoteFile { path: self.path, size, hash })
    }
}

/// Fetches a page of JSON, and the address of the next one. `room` is the bytes that the listing
/// may still take, and shrinks by the size of this page.
fn get_page<T: DeserializeOwned>(
    client: &Client,
    repo: &str,
    url: &Url,
    room: &mut usize,
    reporter: &mut Reporter<'_>,
) -> Result<(T, Option<Url>), HubError> {
    let response = client.get(repo, url, None, reporter, Progress::Listing)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk(reporter, Progress::Listing)? {
        let too_long = || response.bad(format!("sent a list of over {MAX_LISTING_BYTES} bytes"));
        *room = room.checked_sub(chunk.len()).ok_or_else(too_long)?;
        body.extend(chunk);
    }
    let page = serde_json::from_slice(&body)
        .map_err(|_| response.bad("sent something else than a list of files"))?;
    let next = response.header("link").and_then(next_link).map(|link| response.follow(link));
    Ok((page, next.transpose()?))
}

/// The address in `<ADDRESS>; rel="next"`.
fn next_link(header: &str) -> Option<&str> {
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    links.find(|(_, about)| about.replace('"', "").contains("rel=next")).map(|(link, _)| link)
}
