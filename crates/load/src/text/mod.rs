//! A model's tokenizer, template and special tokens.

pub(crate) mod folder;
pub(crate) mod gguf;

use std::path::{Path, PathBuf};
use std::{panic, thread};

use trefoil_text::Tokenizer;

use crate::assemble::lazy::Form;
use crate::error::At;
use crate::limits::{MAX_TOKENIZER_BYTES, MAX_TOKENIZER_VALUES};
use crate::settings::Settings;
use crate::{LoadError, Problem, Weights, files};

pub(crate) const TOKENIZER_FILE: &str = "tokenizer.json";

/// All that turns text into a model's ids and back. Every id here is in the vocabulary.
pub struct Text {
    /// The tokenizer.
    pub tokenizer: Tokenizer,
    /// The Jinja source of the chat template, repaired if need be.
    pub template: Option<String>,
    /// The token that begins a text.
    pub bos: Option<u32>,
    /// The token that ends a text.
    pub eos: Option<u32>,
    /// Whether a raw prompt starts with `bos`. It is never true without one.
    pub add_bos: bool,
    /// The tokens that end a reply, in ascending order: those that the files name, and those whose
    /// text marks the end of a turn.
    pub stop_tokens: Vec<u32>,
}

impl Text {
    /// Each token needs a row of the embedding, unless it is a control token that we never use.
    /// The text-only Gemma 3 models have no row for their last, `<image_soft_token>`.
    fn check_fits(&self, rows: usize) -> Result<(), Problem> {
        let tokens = self.tokenizer.len();
        let is_spare = |id| {
            self.tokenizer.is_special(id) && self.bos != Some(id) && !self.stop_tokens.contains(&id)
        };
        match (rows..tokens).all(|id| is_spare(id as u32)) {
            true => Ok(()),
            false => Err(Problem::TokenizerTooLarge { tokens, rows }),
        }
    }
}

/// The path and the text of a `tokenizer.json`, or of the one in a folder.
pub fn read_tokenizer_json(path: &Path) -> Result<(PathBuf, String), LoadError> {
    let mut path = trefoil_files::expand_home(path);
    if path.is_dir() {
        path.push(TOKENIZER_FILE);
        files::regular(&path)?;
    }
    let json = trefoil_files::read_text(&path, MAX_TOKENIZER_BYTES)?;
    files::limit_values(json.as_bytes(), MAX_TOKENIZER_VALUES).at(&path)?;
    Ok((path, json))
}

pub(crate) fn read_tokenizer(path: &Path) -> Result<Tokenizer, LoadError> {
    let (path, json) = read_tokenizer_json(path)?;
    let tokenizer = Tokenizer::from_json(&json);
    tokenizer.map_err(|cause| files::failed_download(&json).unwrap_or(cause.into())).at(&path)
}

/// Takes a key's token ids, which must be among `tokens`.
pub(crate) fn special_ids(
    settings: &mut Settings,
    key: &str,
    tokens: usize,
) -> Result<Vec<u32>, Problem> {
    let ids = settings.ids(key)?;
    match ids.iter().find(|&&id| id as usize >= tokens) {
        Some(&id) => Err(Problem::SpecialId { key: settings.full_name(key), id, tokens }),
        None => Ok(ids),
    }
}

pub(crate) fn stop_tokens(tokenizer: &Tokenizer, mut declared: Vec<u32>) -> Vec<u32> {
    declared.extend(tokenizer.end_of_turn_ids());
    declared.sort_unstable();
    declared.dedup();
    declared
}

/// Builds the text on a thread of its own while this one checks the weights: the first token waits
/// for both. `weights` also gives the bytes that it repacked.
pub(crate) fn beside_weights<W: Form>(
    model: &Path,
    text: impl Fn() -> Result<Text, LoadError> + Sync,
    weights: impl FnOnce() -> Result<(Weights<W>, usize), Problem>,
) -> Result<(Text, Weights<W>, usize), LoadError> {
    let (text, weights) = thread::scope(|scope| {
        let worker = thread::Builder::new().name("tokenizer".into()).spawn_scoped(scope, &text);
        let weights = weights();
        let text = match worker {
            Ok(worker) => worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause)),
            Err(_no_more_threads) => text(),
        };
        (text, weights)
    });
    let (weights, repacked_bytes) = weights.at(model)?;
    let text = text?;
    text.check_fits(weights.embedding.row_count()).at(model)?;
    Ok((text, weights, repacked_bytes))
}
