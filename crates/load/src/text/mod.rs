//! A model's tokenizer, template and special tokens.

pub(crate) mod folder;
pub(crate) mod gguf;

use std::path::{Path, PathBuf};

use trefoil_text::Tokenizer;

use crate::error::At;
use crate::limits::{MAX_TOKENIZER_BYTES, MAX_TOKENIZER_VALUES};
use crate::{LoadError, Problem, files};
use trefoil_model::Keys;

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
    pub(crate) fn check_fits(&self, rows: usize) -> Result<(), Problem> {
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
pub(crate) fn special_ids(keys: &mut Keys, key: &str, tokens: usize) -> Result<Vec<u32>, Problem> {
    let ids = keys.ids(key)?;
    match ids.iter().find(|&&id| id as usize >= tokens) {
        Some(&id) => Err(Problem::SpecialId { key: keys.full_name(key), id, tokens }),
        None => Ok(ids),
    }
}

pub(crate) fn stop_tokens(tokenizer: &Tokenizer, mut declared: Vec<u32>) -> Vec<u32> {
    declared.extend(tokenizer.end_of_turn_ids());
    declared.sort_unstable();
    declared.dedup();
    declared
}
