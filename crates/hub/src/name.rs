//! The ways to name a model on the hub.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::HubError;
use crate::safe_names::is_safe_path;

const HOSTS: [&str; 3] = ["huggingface.co/", "www.huggingface.co/", "hf.co/"];
const DEFAULT_REVISION: &str = "main";
const MAX_NAME_BYTES: usize = 96;

/// A model on the hub. It parses from:
///
/// - `owner/repo`: its only GGUF file or, if it has none, its safetensors model;
/// - `owner/repo:file.gguf`, `owner/repo:Q4_K_M` or `owner/repo:safetensors`;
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
            None if is_gguf(text) && !text.contains(':') => None,
            None => Self::from_short(text),
        };
        name.ok_or_else(|| HubError::Name(text.to_owned()))
    }
}

impl ModelName {
    /// The hub name that `model` is, unless it is a local path or looks like a mistyped one.
    pub fn unless_local(model: &Path) -> Option<Self> {
        let in_local_folder = model.parent().is_some_and(Path::is_dir);
        model.to_str().filter(|_| !in_local_folder && !model.exists())?.parse().ok()
    }

    fn from_short(text: &str) -> Option<Self> {
        let (repo, choice) = match text.split_once(':') {
            None => (text, Choice::Any),
            Some((_, choice)) if !is_safe_path(choice) => return None,
            Some((repo, file)) if is_gguf(file) => (repo, Choice::File(file.to_owned())),
            Some((repo, tag)) if tag.ends_with("safetensors") => (repo, Choice::Safetensors),
            Some((repo, tag)) => (repo, Choice::Quantization(tag.to_owned())),
        };
        let (owner, model) = repo.split_once('/')?;
        (is_identifier(owner) && is_identifier(model)).then(|| Self {
            repo: repo.to_owned(),
            revision: DEFAULT_REVISION.to_owned(),
            folder: String::new(),
            choice,
        })
    }

    /// `address` is what follows the host.
    fn from_address(address: &str) -> Option<Self> {
        let path = address.split(['?', '#']).next()?.trim_end_matches('/');
        let decode = |segment| percent_decode_str(segment).decode_utf8().ok().map(String::from);
        let segments = path.split('/').map(decode).collect::<Option<Vec<_>>>()?;
        let [owner, model, page @ ..] = &segments[..] else { return None };
        if ["datasets", "spaces", "collections"].contains(&owner.as_str()) {
            return None;
        }
        let (view, rest) = match page.split_first() {
            Some((view, rest)) if !model.contains(':') => (view.as_str(), rest),
            _ => return Self::from_short(&segments.join("/")),
        };
        // A pull request's revision, `refs/pr/N`, is seen with its slashes unescaped too.
        let (revision, path) =
            rest.split_at_checked(if rest.first()? == "refs" { 3 } else { 1 })?;
        let revision = revision.join("/");
        let path = path.join("/");
        if !is_safe_path(&revision) || !(path.is_empty() || is_safe_path(&path)) {
            return None;
        }
        let parent = path.rfind('/').map_or("", |slash| &path[..=slash]).to_owned();
        let (folder, choice) = match view {
            "tree" if path.is_empty() => (path, Choice::Any),
            "tree" => (path + "/", Choice::Any),
            "blob" | "resolve" if is_gguf(&path) => (String::new(), Choice::File(path)),
            "blob" | "resolve" if path.ends_with(".safetensors") => (parent, Choice::Safetensors),
            "blob" | "resolve" => (parent, Choice::Any),
            _ => return None,
        };
        Some(Self { revision, folder, choice, ..Self::from_short(&format!("{owner}/{model}"))? })
    }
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
