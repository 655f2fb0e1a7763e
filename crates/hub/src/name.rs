//! The ways to name a model on the hub.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::HubError;
use crate::safe_names::is_safe_path;

const HOSTS: [&str; 3] = ["huggingface.co/", "www.huggingface.co/", "hf.co/"];
const URI_SCHEME: &str = "hf://";
/// What stands in an owner's place in the address of something that is no model.
const NOT_OWNERS: [&str; 5] = ["datasets", "spaces", "collections", "kernels", "buckets"];
pub(crate) const DEFAULT_REVISION: &str = "main";
const MAX_NAME_BYTES: usize = 96;

/// A model on the hub. It parses from:
///
/// - `owner/repo`: its only GGUF file or, if it has none, its safetensors model;
/// - `owner/repo:file.gguf`, `owner/repo:Q4_K_M` or `owner/repo:safetensors`;
/// - either with `@REVISION` after the repository: a branch, a tag, a commit or `refs/pr/N`;
/// - `hf://[models/]owner/repo[@REVISION][/PATH]`, as `huggingface_hub` reads it;
/// - the address of a model's page, or of a `/blob/`, `/resolve/` or `/tree/` page in it.
///
/// `models/llama` may be a local path too: see [`Self::unless_local`]. `models/llama.gguf` is taken
/// for a mistyped path, and does not parse.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ModelName {
    pub(crate) repo: String,
    pub(crate) revision: String,
    /// Where in the repository to look: empty, or ending in `/`.
    pub(crate) folder: String,
    pub(crate) choice: Choice,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Choice {
    Any,
    File(String),
    Quantization(String),
    Safetensors,
}

impl FromStr for ModelName {
    type Err = HubError;

    fn from_str(text: &str) -> Result<Self, HubError> {
        let bare = text.strip_prefix("https://").or(text.strip_prefix("http://")).unwrap_or(text);
        let name = match HOSTS.iter().find_map(|host| bare.strip_prefix(host)) {
            Some(address) => Self::from_address(address),
            None if text.starts_with(URI_SCHEME) => Self::from_uri(&text[URI_SCHEME.len()..]),
            None if is_gguf(text) && !text.contains(':') => None,
            None => Self::from_short(text),
        };
        name.ok_or_else(|| HubError::Name(text.to_owned()))
    }
}

impl ModelName {
    /// The hub name that `model` is, unless it is a local path or looks like a mistyped one.
    /// What starts with `hf://` is no path, and so is an error if it is no name either.
    pub fn unless_local(model: &Path) -> Option<Result<Self, HubError>> {
        let in_local_folder = model.parent().is_some_and(Path::is_dir);
        let text = model.to_str().filter(|_| !in_local_folder && !model.exists())?;
        Some(text.parse()).filter(|name| name.is_ok() || text.starts_with(URI_SCHEME))
    }

    /// `folder` is empty, or ends in `/`.
    fn new(repo: &str, revision: &str, folder: &str, choice: Choice) -> Option<Self> {
        let (owner, model) = repo.split_once('/')?;
        let is_valid = is_identifier(owner) && is_identifier(model) && is_safe_path(revision);
        is_valid.then(|| Self {
            repo: repo.to_owned(),
            revision: revision.to_owned(),
            folder: folder.to_owned(),
            choice,
        })
    }

    /// The model that the file at `path` is, or is part of.
    fn of_file(repo: &str, revision: &str, path: &str) -> Option<Self> {
        let parent = path.rfind('/').map_or("", |slash| &path[..=slash]);
        let (folder, choice) = match path {
            _ if !(path.is_empty() || is_safe_path(path)) => return None,
            _ if is_gguf(path) => ("", Choice::File(path.to_owned())),
            _ if path.ends_with(".safetensors") => (parent, Choice::Safetensors),
            _ => (parent, Choice::Any),
        };
        Self::new(repo, revision, folder, choice)
    }

    fn of_folder(repo: &str, revision: &str, path: &str, choice: Choice) -> Option<Self> {
        match path {
            "" => Self::new(repo, revision, "", choice),
            _ if is_safe_path(path) => Self::new(repo, revision, &format!("{path}/"), choice),
            _ => None,
        }
    }

    fn from_short(text: &str) -> Option<Self> {
        let (text, choice) = split_choice(text)?;
        let (repo, revision) = text.split_once('@').unwrap_or((text, DEFAULT_REVISION));
        Self::new(repo, &decode(revision)?, "", choice)
    }

    /// `uri` is what follows `hf://`. Only its revision is percent-encoded.
    fn from_uri(uri: &str) -> Option<Self> {
        let (uri, choice) = split_choice(uri.strip_prefix("models/").unwrap_or(uri))?;
        let segments: Vec<_> = uri.trim_matches('/').split('/').collect();
        let [owner, model, rest @ ..] = &segments[..] else { return None };
        if NOT_OWNERS.contains(owner) {
            return None;
        }
        let (model, revision) = model.split_once('@').unwrap_or((model, DEFAULT_REVISION));
        let (revision, path) = match (revision, rest) {
            ("refs", [kind @ ("pr" | "convert"), name, path @ ..]) => {
                (format!("refs/{kind}/{name}"), path.join("/"))
            }
            _ => (decode(revision)?, rest.join("/")),
        };
        let repo = format!("{owner}/{model}");
        // Nothing else tells a file from a folder, whose name may have a dot too.
        let is_file = is_gguf(&path) || path.ends_with(".safetensors") || path.ends_with(".json");
        match choice {
            Choice::Any if is_file => Self::of_file(&repo, &revision, &path),
            _ if is_file => None,
            _ => Self::of_folder(&repo, &revision, &path, choice),
        }
    }

    /// `address` is what follows the host.
    fn from_address(address: &str) -> Option<Self> {
        let path = address.split(['?', '#']).next()?.trim_end_matches('/');
        let segments = path.split('/').map(decode).collect::<Option<Vec<_>>>()?;
        let [owner, model, page @ ..] = &segments[..] else { return None };
        if NOT_OWNERS.contains(&owner.as_str()) {
            return None;
        }
        let (view, rest) = match page.split_first() {
            Some((view, rest)) if !model.contains(':') => (view.as_str(), rest),
            _ => return Self::from_short(&segments.join("/")),
        };
        // A pull request's revision, `refs/pr/N`, is seen with its slashes unescaped too.
        let (revision, path) =
            rest.split_at_checked(if rest.first()? == "refs" { 3 } else { 1 })?;
        let repo = format!("{owner}/{model}");
        let revision = revision.join("/");
        match view {
            "tree" => Self::of_folder(&repo, &revision, &path.join("/"), Choice::Any),
            "blob" | "resolve" => Self::of_file(&repo, &revision, &path.join("/")),
            _ => None,
        }
    }
}

/// What precedes any colon, and the choice that follows it.
fn split_choice(text: &str) -> Option<(&str, Choice)> {
    Some(match text.split_once(':') {
        None => (text, Choice::Any),
        Some((_, choice)) if !is_safe_path(choice) => return None,
        Some((name, file)) if is_gguf(file) => (name, Choice::File(file.to_owned())),
        Some((name, tag)) if tag.ends_with("safetensors") => (name, Choice::Safetensors),
        Some((name, tag)) => (name, Choice::Quantization(tag.to_owned())),
    })
}

fn decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(String::from)
}

pub(crate) fn is_gguf(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("gguf"))
}

/// The hub's rules. `--` is barred because the cache uses it to join owner and model.
fn is_identifier(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !name.starts_with(['-', '.'])
        && !name.contains("--")
        && !name.contains("..")
}

/// `owner/repo`, then `/FOLDER`, `@REVISION` and `:CHOICE` where they were given.
impl fmt::Display for ModelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repo)?;
        if let Some(folder) = self.folder.strip_suffix('/') {
            write!(f, "/{folder}")?;
        }
        if self.revision != DEFAULT_REVISION {
            write!(f, "@{}", self.revision)?;
        }
        match &self.choice {
            Choice::Any => Ok(()),
            Choice::File(choice) | Choice::Quantization(choice) => write!(f, ":{choice}"),
            Choice::Safetensors => f.write_str(":safetensors"),
        }
    }
}
