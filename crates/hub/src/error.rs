//! What can go wrong, and what helps.

use std::path::PathBuf;
use std::time::Duration;

use trefoil_files::FileError;
use trefoil_load::LoadError;

/// The most files that a message offers.
const MAX_NAMED_FILES: usize = 50;

/// Why a name gave no model. Each message is complete, and none holds a token or a signed URL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum HubError {
    #[error(
        "{0:?} is not a hub name: use owner/repo, owner/repo:FILE.gguf, owner/repo:Q4_K_M, \
         owner/repo@REVISION, hf://owner/repo/PATH or the address of a model's page on huggingface.co"
    )]
    Name(String),
    /// A usage error.
    #[error("{variable} {problem}")]
    Setting { variable: &'static str, problem: String },
    #[error(
        "{0} is not in the cache; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it"
    )]
    NotCached(String),
    #[error("{0} is not in the cache; `trefoil list` shows what is")]
    Absent(String),
    #[error("{0} is a link to a folder outside the cache, so it was left alone")]
    Linked(String),
    #[error("{0} is being downloaded, so it was left alone; stop that download first")]
    Busy(String),
    #[error("several models of that name are cached; choose one\n{}", list(.0))]
    Several(Vec<String>),
    #[error("{0} cannot be refreshed offline; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE")]
    Offline(String),
    #[error("{repo} has several GGUF files; choose one, as {repo}:FILE\n{}", list(files))]
    Ambiguous { repo: String, files: Vec<String> },
    #[error("{repo} has no GGUF file that matches {choice:?}; {}", offer(files))]
    NoMatch { repo: String, choice: String, files: Vec<String> },
    #[error("{repo} holds no model that Trefoil can run: it has no {lacks}")]
    NoModel { repo: String, lacks: String },
    #[error(
        "{cause}\nThe weights of {name} were not downloaded; a plain `trefoil pull` fetches them \
         regardless"
    )]
    Unsupported { name: String, cause: Box<LoadError> },
    #[error("{what}: {host} answered {status}: {advice}")]
    Status {
        what: String,
        host: String,
        status: u16,
        advice: String,
        retry_after: Option<Duration>,
    },
    #[error(
        "{what}: the connection to {host} failed ({cause}); check the network, the proxy and \
         HF_ENDPOINT, then try again: downloads resume"
    )]
    Network { what: String, host: String, cause: String },
    #[error("{what}: the hub {problem}; check HF_ENDPOINT and the proxy")]
    BadAnswer { what: String, problem: String },
    #[error("{what}: the download's hash is {found}, not {expected}; it was discarded, try again")]
    Corrupt { what: String, expected: String, found: String },
    #[error("{0}; HF_HOME moves the cache")]
    Cache(FileError),
    #[error("the download was cancelled; it will resume where it stopped")]
    Cancelled,
}

fn offer(files: &[String]) -> String {
    match files {
        [] => "it has none, so try its name alone".to_owned(),
        _ => format!("it has\n{}", list(files)),
    }
}

fn list(files: &[String]) -> String {
    match files.split_at_checked(MAX_NAMED_FILES) {
        Some((named, rest @ [_, ..])) => format!("{}, and {} more", named.join(", "), rest.len()),
        _ => files.join(", "),
    }
}

impl HubError {
    /// Whether the same request may succeed a little later.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Network { .. } | Self::Status { status: 408 | 429 | 500..=599, .. })
    }

    /// For `map_err`, on a failure to write `path` in the cache.
    pub(crate) fn writing(path: impl Into<PathBuf>) -> impl Fn(std::io::Error) -> Self {
        let path = path.into();
        move |cause| Self::Cache(FileError::writing(&path, cause))
    }
}

/// What helps after an HTTP status. `code` is the hub's `X-Error-Code` header.
pub(crate) fn advice(status: u16, code: Option<&str>, sent_token: bool) -> &'static str {
    match (status, code) {
        (_, Some("GatedRepo")) => {
            "the model is gated; accept its terms on its page, and set HF_TOKEN to a token of \
             that account"
        }
        (_, Some("RevisionNotFound")) => "no such branch, tag or commit; check the name or address",
        (_, Some("EntryNotFound")) => "no such file; pull the model again",
        (401, _) if sent_token => "the token was refused; renew or remove it (HF_TOKEN)",
        // The hub does not tell a stranger whether a private model exists.
        (401 | 404, _) => "no such model, or a private one; check the name, or set HF_TOKEN",
        (403, _) => "access is denied; check the name, and that HF_TOKEN may read the model",
        (429, _) => "too many requests; try again later, or set HF_TOKEN for a higher limit",
        (408 | 500..=599, _) => "the hub is in trouble; try again later",
        _ => "that is unexpected; check HF_ENDPOINT and the proxy",
    }
}
