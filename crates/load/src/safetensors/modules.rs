//! sentence-transformers' `modules.json`, which lists what follows the transformer in a folder.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::Deserialize;
use trefoil_model::{EMBEDDING, HEAD, Keys, ModelSpec, Pooled, Pooling, SpecError, equals};

use super::shards;
use crate::assemble::stored::Stored;
use crate::error::{At, LoadError, Problem};
use crate::files::{self, CONFIG};
use crate::repairs::Repair;

const MODULES: &str = "modules.json";
const DENSE: [Pooled; 2] = [Pooled::Dense2, Pooled::Dense3];
/// The ids of "yes" and "no" in Qwen's vocabulary.
const QWEN_ANSWERS: [usize; 2] = [9693, 2152];

/// Each pooling's name, and the older flag that chose it.
const POOLINGS: [(&str, &str, Pooling); 3] = [
    ("mean", "mean_tokens", Pooling::Mean),
    ("cls", "cls_token", Pooling::First),
    ("lasttoken", "lasttoken", Pooling::Last),
];

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "type")]
    class: String,
    #[serde(default)]
    path: String,
}

#[derive(Default)]
struct Modules {
    pooling: Option<Pooling>,
    /// The files of the `Dense` modules.
    dense: Vec<PathBuf>,
    /// The tokens whose logits a language model reranks by.
    answers: Option<[usize; 2]>,
}

/// Gives the spec the modules' pooling, and adds their tensors and files to the transformer's.
pub(super) fn apply(
    folder: &Path,
    spec: &mut ModelSpec,
    tensors: &mut Vec<Stored>,
    files: &mut Vec<(PathBuf, Bytes)>,
) -> Result<Vec<Repair>, LoadError> {
    // Qwen3-Embedding calls itself a language model, but was saved without the head.
    spec.generates &= !tensors.iter().any(|tensor| tensor.name == "embed_tokens.weight");
    let mut modules = match Modules::read(folder) {
        // It can still write text.
        Err(cause) if spec.generates => {
            let used = "none of them".into();
            return Ok(vec![Repair { item: "modules", found: cause.to_string(), used }]);
        }
        modules => modules?,
    };
    let mut repairs = Vec::new();
    let is_qwen3 = spec.architecture == "qwen3";
    if is_qwen3 && spec.generates && modules.answers.is_none() && is_named_reranker(folder) {
        modules.answers = Some(QWEN_ANSWERS);
        let used = "rank, going by the folder's name".into();
        repairs.push(Repair { item: "pooling", found: "nothing".into(), used });
    }
    spec.pooling = spec.pooling.or(modules.pooling);
    if let Some(answers) = modules.answers.filter(|_| is_qwen3) {
        spec.pooling = Some(Pooling::Rank);
        tensors.extend(classifier(tensors, answers).at(folder)?);
    }
    for (part, path) in DENSE.into_iter().zip(modules.dense) {
        let bytes = trefoil_files::map(&path)?;
        for tensor in shards::tensors(&bytes).at(&path)? {
            let name = tensor.name.replacen("linear", part.names().safetensors[0], 1);
            tensors.push(Stored { name, ..tensor });
        }
        // A language model keeps the hash that its released receipts have.
        files.extend((!spec.generates).then_some((path, bytes)));
    }
    Ok(repairs)
}

/// Qwen3-Reranker's first folders differ from a language model's in nothing but their names.
fn is_named_reranker(folder: &Path) -> bool {
    let folder = std::path::absolute(folder).unwrap_or_default();
    // In the hub's cache, the repository's name is two folders up.
    let is_snapshot = folder.parent().is_some_and(|parent| parent.ends_with("snapshots"));
    let name = folder.iter().nth_back(if is_snapshot { 2 } else { 0 }).unwrap_or_default();
    name.to_string_lossy().to_lowercase().contains("qwen3-reranker")
}

/// The head's rows for these tokens, if there is a head.
fn classifier(tensors: &[Stored], ids: [usize; 2]) -> Result<Option<Stored>, Problem> {
    let find = |module| tensors.iter().find(|it| it.name.strip_suffix(".weight") == Some(module));
    let Some(head) = find(HEAD.safetensors[0]).or(find(EMBEDDING.safetensors[0])) else {
        return Ok(None);
    };
    let [rows, cols] = head.dimensions()?;
    if let Some(id) = ids.into_iter().find(|&id| id >= rows) {
        return Err(
            head.fault(format!("has {rows} rows, but the reranker answers with token {id}"))
        );
    }
    let row_bytes = head.data.len() / rows;
    let data = ids.map(|id| &head.data[id * row_bytes..][..row_bytes]).concat().into();
    let name = format!("{}.weight", Pooled::Classifier.names().safetensors[0]);
    Ok(Some(Stored { name, encoding: head.encoding, shape: vec![ids.len(), cols], data }))
}

impl Modules {
    fn read(folder: &Path) -> Result<Self, LoadError> {
        let list = folder.join(MODULES);
        let mut this = Self::default();
        if !files::is_listed(&list) {
            return Ok(this);
        }
        let mut is_normalized = false;
        for Listed { class, path } in files::read_json::<Vec<_>>(&list)? {
            let own = folder.join(&path);
            let config = own.join(CONFIG);
            let is_inside = files::is_plain_name(&path);
            let takes_dense =
                this.pooling.is_some() && !is_normalized && this.dense.len() < DENSE.len();
            match class.rsplit('.').next() {
                Some("Transformer") if path.is_empty() => {}
                // Every embedding is scaled to unit length.
                Some("Normalize") => is_normalized = true,
                Some("Pooling") if is_inside => {
                    this.pooling = Some(pooling(files::read_keys(&config)?).at(&config)?);
                }
                Some("Dense") if is_inside && takes_dense => {
                    check_dense(files::read_keys(&config)?).at(&config)?;
                    this.dense.push(own.join(shards::WHOLE));
                }
                Some("LogitScore") if is_inside => {
                    this.answers = Some(answers(files::read_keys(&config)?).at(&config)?);
                }
                _ => {
                    let supported = "a Transformer in the folder itself; then LogitScore, or else \
                        Pooling, up to two Dense and Normalize";
                    return Err(SpecError::unsupported("the module", &class, supported)).at(&list);
                }
            }
        }
        Ok(this)
    }
}

fn pooling(mut keys: Keys) -> Result<Pooling, SpecError> {
    let flags = keys.section("pooling_mode_");
    let chosen: Vec<_> =
        flags.iter().filter(|(_, flag)| **flag == true).map(|it| &**it.0).collect();
    let mode = keys.string("pooling_mode")?.unwrap_or(chosen.join(" and "));
    let known = POOLINGS.iter().find(|(name, flag, _)| mode == *name || mode == *flag);
    let supported = POOLINGS.map(|(name, ..)| name).join(", ");
    known.map(|it| it.2).ok_or_else(|| SpecError::unsupported("the pooling", &mode, &supported))
}

fn check_dense(mut keys: Keys) -> Result<(), SpecError> {
    // Without the key, it is tanh.
    let activation = keys.string("activation_function")?.unwrap_or("Tanh".into());
    if !activation.ends_with(".Identity") {
        return Err(SpecError::unsupported("the activation", &activation, "Identity"));
    }
    keys.finish(|key, value| key != "use_residual" || equals(value, 0.0))
}

fn answers(mut keys: Keys) -> Result<[usize; 2], SpecError> {
    let mut id = |key| keys.ids(key)?.pop().ok_or_else(|| keys.missing(key));
    Ok([id("true_token_id")?, id("false_token_id")?].map(|id| id as usize))
}
