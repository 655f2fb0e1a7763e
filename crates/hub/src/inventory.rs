//! The models in the cache, whoever put them there, and removing one.

use std::path::{Path, PathBuf};

use crate::cache::{RepoCache, entries, size_of_file};
use crate::leftovers::Leftovers;
use crate::name::{Choice, DEFAULT_REVISION, is_gguf};
use crate::select::{CONFIG, is_of_modules, select};
use crate::{HubError, ModelName};

/// A folder's small files also serve any weights with these endings, in other programs.
const WEIGHTS: [&str; 12] = [
    ".safetensors",
    ".bin",
    ".onnx",
    ".pt",
    ".pth",
    ".h5",
    ".msgpack",
    ".tflite",
    ".ot",
    ".npz",
    ".ckpt",
    ".mlmodel",
];

/// A model in the cache, or what unfinished downloads of a repository have left.
#[derive(Debug)]
pub struct Cached {
    /// A name that means it, and no other.
    pub name: String,
    /// Its GGUF file or its folder.
    pub path: PathBuf,
    /// The size of its files.
    pub bytes: u64,
    /// False for unfinished downloads.
    pub is_whole: bool,
}

/// By name.
pub fn cached_models(cache: &Path) -> Vec<Cached> {
    let repos = entries(cache).filter_map(|entry| {
        Some(entry.file_name()?.to_str()?.strip_prefix("models--")?.replace("--", "/"))
    });
    let mut models = Vec::new();
    for repo in repos {
        let cache = RepoCache::new(cache, &repo);
        for commit in cache.commits() {
            models.extend(models_at(&cache, &repo, &commit));
        }
        let name = Leftovers::name(&repo);
        let bytes = Leftovers::find(&cache).bytes();
        if bytes > 0 && name.parse::<ModelName>().is_ok() {
            models.push(Cached { name, path: cache.root().to_owned(), bytes, is_whole: false });
        }
    }
    models.sort_by(|a, b| a.name.cmp(&b.name));
    models.dedup_by(|a, b| a.name == b.name);
    models
}

fn models_at(cache: &RepoCache, repo: &str, commit: &str) -> Vec<Cached> {
    let files = cache.snapshot_files(commit);
    let revisions = cache.revisions_of(commit);
    let at = if revisions.iter().any(|it| it == DEFAULT_REVISION) {
        repo.to_owned()
    } else {
        format!("{repo}@{}", revisions.first().map_or(commit, String::as_str))
    };
    // A repository's name alone means its GGUF file, if the hub has one.
    let listed = cache.listing(commit).map(|listing| listing.files).unwrap_or_default();
    let has_gguf = listed.iter().map(|file| &file.path).chain(&files).any(|path| is_gguf(path));
    let choice = if has_gguf { ":safetensors" } else { "" };

    let model = |file: &String| {
        let name = match file.strip_suffix(CONFIG) {
            _ if is_gguf(file) => format!("{at}:{file}"),
            Some("") => format!("{at}{choice}"),
            Some(folder) if !is_of_modules(file) => {
                format!("hf://{at}/{}{choice}", folder.strip_suffix('/')?)
            }
            _ => return None,
        };
        let selection = select(&name.parse().ok()?, files.iter().map(String::as_str)).ok()?;
        let size = |file: &String| size_of_file(&cache.snapshot(commit, file));
        // A split model goes by its first part.
        (!is_gguf(file) || selection.entry == *file).then(|| Cached {
            name,
            path: cache.snapshot(commit, &selection.entry),
            bytes: selection.files.iter().map(size).sum(),
            is_whole: true,
        })
    };
    files.iter().filter_map(model).collect()
}

/// Removes the files of one model, but none that another has too. Returns the bytes that are freed.
pub fn remove_model(cache: &Path, name: &ModelName) -> Result<u64, HubError> {
    let cache = RepoCache::new(cache, &name.repo);
    if name.to_string() == Leftovers::name(&name.repo) {
        return Leftovers::find(&cache).remove(&name.repo);
    }
    let absent = || HubError::Absent(name.to_string());
    let commit = cache.commit(&name.revision).ok_or_else(absent)?;
    let files = cache.snapshot_files(&commit);
    if cache.links_elsewhere(&commit) {
        return Err(HubError::Linked(name.to_string()));
    }
    let models = models_at(&cache, &name.repo, &commit);
    if name.choice == Choice::Any
        && name.folder.is_empty()
        && models.len() > 1
        && files.iter().any(|it| is_gguf(it))
    {
        return Err(HubError::Several(models.into_iter().map(|model| model.name).collect()));
    }
    let mut own = match select(name, files.iter().map(String::as_str)) {
        Err(error @ HubError::Ambiguous { .. }) => return Err(error),
        selection => selection.map_err(|_| absent())?.files,
    };
    let is_weights = |file: &String| WEIGHTS.iter().any(|ending| file.ends_with(ending));
    let is_folder = !own.iter().any(|it| is_gguf(it));
    if is_folder && files.iter().any(|file| is_weights(file) && !own.contains(file)) {
        own.retain(|file| file.contains(".safetensors") && !is_of_modules(file));
    }

    let mut freed = 0;
    for file in own {
        freed += cache.remove(&commit, &file)?;
    }
    cache.prune_snapshot(&commit);
    cache.prune_root();
    Ok(freed)
}
