//! Which of a repository's files a name means.

use std::collections::{BTreeMap, BTreeSet};

use trefoil_gguf::split_names;

use crate::name::{Choice, is_gguf};
use crate::{HubError, ModelName};

pub(crate) const CONFIG: &str = "config.json";
const TOKENIZER: &str = "tokenizer.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
pub(crate) const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
const OPTIONAL: [&str; 7] = [
    "generation_config.json",
    "hadamard_packing.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    TOOL_TEMPLATE,
];
/// What stands in for `tokenizer.json` in older repositories.
const OLD_TOKENIZER: [&str; 4] =
    ["tokenizer.model", "added_tokens.json", "vocab.json", "merges.txt"];
/// Safetensors files that lie beside a model's shards without being among them.
const NOT_SHARDS: [&str; 2] = ["consolidated", "adapter"];
/// GGUF files that accompany a model: image encoders and quantizing statistics.
const NOT_MODELS: [&str; 2] = ["mmproj", "imatrix.gguf"];
/// Starts the name of a file that holds only a block for multi-token prediction.
const MTP_PREFIX: &str = "mtp-";

pub(crate) struct Selection {
    pub files: Vec<String>,
    /// How many of the first files are a folder's small ones, which say what the model is.
    pub describing: usize,
    /// What to open: a GGUF file, or a folder, which is empty for the repository's root.
    pub entry: String,
}

pub(crate) fn select<'a>(
    name: &ModelName,
    paths: impl Iterator<Item = &'a str>,
) -> Result<Selection, HubError> {
    let paths: BTreeSet<&str> = paths.filter(|path| path.starts_with(&name.folder)).collect();
    let is_model = |path: &&str| {
        is_gguf(path)
            && !file_name(path).starts_with(MTP_PREFIX)
            && !NOT_MODELS.iter().any(|word| path.to_ascii_lowercase().contains(word))
    };
    let ggufs = || paths.iter().copied().filter(is_model);
    let matches = match &name.choice {
        Choice::Safetensors => return select_folder(name, &paths),
        Choice::Any if ggufs().next().is_none() => return select_folder(name, &paths),
        Choice::Any => models(ggufs()),
        Choice::File(file) if paths.contains(file.as_str()) => vec![file.as_str()],
        Choice::File(file) => {
            models(ggufs().filter(|path| file_name(path).eq_ignore_ascii_case(file)))
        }
        Choice::Quantization(tag) => models(ggufs().filter(|path| has_tag(path, tag))),
    };
    let repo = name.repo.clone();
    let owned = |paths: Vec<&str>| paths.into_iter().map(String::from).collect();
    match (&matches[..], &name.choice) {
        ([file], _) => {
            let files = split_names(file).unwrap_or_else(|| vec![file.to_string()]);
            match files.iter().find(|part| !paths.contains(part.as_str())) {
                Some(part) => Err(HubError::NoModel { repo, lacks: part.clone() }),
                None => Ok(Selection { entry: files[0].clone(), files, describing: 0 }),
            }
        }
        ([], Choice::File(choice) | Choice::Quantization(choice)) => {
            Err(HubError::NoMatch { repo, choice: choice.clone(), files: owned(models(ggufs())) })
        }
        _ => Err(HubError::Ambiguous { repo, files: owned(matches) }),
    }
}

/// One path for each model: the first of its parts, if it is split.
fn models<'a>(sorted_paths: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut firsts = BTreeMap::new();
    for path in sorted_paths {
        firsts.entry(numbering(path).unwrap_or((path, 0))).or_insert(path);
    }
    firsts.into_values().collect()
}

/// The stem and the count in `STEM-00001-of-COUNT.extension`.
pub(crate) fn numbering(path: &str) -> Option<(&str, usize)> {
    let (rest, count) = path.rsplit_once('.')?.0.rsplit_once("-of-")?;
    Some((rest.rsplit_once('-')?.0, count.parse().ok()?))
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Whether `tag` is a whole word of `path`: `Q4_K` is not in `Q4_K_M`, nor `F16` in `BF16`.
fn has_tag(path: &str, tag: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let tag = tag.to_ascii_lowercase();
    path.match_indices(&tag).any(|(at, _)| {
        !path[..at].ends_with(char::is_alphanumeric)
            && path[at + tag.len()..].starts_with(['.', '-', '/'])
    })
}

/// Whether a file is sentence-transformers': its list of modules, or such as `1_Pooling/config.json`.
pub(crate) fn is_of_modules(path: &str) -> bool {
    let mut parts = path.rsplit('/');
    let file = parts.next().unwrap_or_default();
    let class = parts.next().and_then(|folder| folder.split_once('_')).map(|(_, class)| class);
    let is_module = matches!(class, Some("Pooling" | "Dense" | "LogitScore"));
    file == "modules.json" || is_module && [CONFIG, WEIGHTS].contains(&file)
}

fn select_folder(name: &ModelName, paths: &BTreeSet<&str>) -> Result<Selection, HubError> {
    let names = paths.iter().filter_map(|path| path.strip_prefix(&name.folder));
    let is_near =
        |name: &&str| name.matches('/').count() == usize::from(!name.ends_with("modules.json"));
    let modules: Vec<_> =
        names.clone().filter(is_near).filter(|name| is_of_modules(name)).collect();
    let names: BTreeSet<&str> =
        names.filter(|&name| name == TOOL_TEMPLATE || !name.contains('/')).collect();
    let lacks = |lacks: &str| HubError::NoModel { repo: name.repo.clone(), lacks: lacks.into() };

    let is_shard = |name: &&str| {
        name.ends_with(".safetensors") && !NOT_SHARDS.iter().any(|start| name.starts_with(start))
    };
    let mut weights = vec![WEIGHTS];
    if !names.contains(WEIGHTS) {
        weights = names.iter().copied().filter(is_shard).collect();
        let count = weights.iter().filter_map(|shard| Some(numbering(shard)?.1)).max();
        if weights.is_empty() {
            return Err(lacks("GGUF or safetensors weights; look for a conversion of it"));
        } else if let Some(count) = count.filter(|&count| count > weights.len()) {
            return Err(lacks(&format!("more than {} of its {count} shards", weights.len())));
        }
        weights.push(INDEX);
    }
    if !names.contains(CONFIG) {
        return Err(lacks(CONFIG));
    }
    let tokenizer = if names.contains(TOKENIZER) { &[TOKENIZER][..] } else { &OLD_TOKENIZER };
    // The weights come last, so that a refusal or a full disk costs the least.
    let describing = 1 + OPTIONAL.iter().filter(|file| names.contains(*file)).count();
    let files = [&[CONFIG][..], &OPTIONAL, tokenizer, &modules, &weights].concat().into_iter();
    let files = files.filter(|file| names.contains(file) || modules.contains(file));
    let files = files.map(|file| name.folder.clone() + file);
    Ok(Selection { files: files.collect(), describing, entry: name.folder.clone() })
}
