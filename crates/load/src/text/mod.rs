//! A model's tokenizer, template and special tokens.

mod ends;
pub(crate) mod folder;
pub(crate) mod gguf;
pub mod keys;
mod named;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use trefoil_model::SpecError;
use trefoil_text::{Amendments, ChatTemplate, Tokenizer};

use crate::error::At;
use crate::limits::{MAX_TOKENIZER_BYTES, MAX_TOKENIZER_VALUES};
use crate::{LoadError, Problem, Repair, files};

pub(crate) const TOKENIZER_FILE: &str = "tokenizer.json";

/// Builds a model's tokenizer, with changes to its tokens.
type Builder<'a> = Box<dyn Fn(&Amendments) -> Result<Tokenizer, LoadError> + 'a>;

/// All that turns text into a model's ids and back.
pub struct Text {
    /// The tokenizer.
    pub tokenizer: Tokenizer,
    /// The Jinja source of the chat template, repaired if need be.
    pub template: Option<String>,
    /// That of a separate template for conversations with tools, which few models have.
    pub tool_template: Option<String>,
    /// The token that begins a text.
    pub bos: Option<u32>,
    /// The token that ends a text.
    pub eos: Option<u32>,
    /// Whether a raw prompt starts with `bos`. It is never true without one.
    pub add_bos: bool,
    /// The token that follows a text that is embedded, such as `[SEP]`.
    pub closing: Option<u32>,
    /// What a causal reranker's prompt has before the query, before the document, and after it.
    pub rerank_prompt: Option<[String; 3]>,
    /// The tokens that end a reply, in ascending order: those that the files name, the template's
    /// end of a turn, and those whose text marks one.
    pub stop_tokens: Vec<u32>,
    /// The ids that are never sampled, in ascending order. Only these may be outside the vocabulary.
    pub suppressed_tokens: Vec<u32>,
    /// The texts of `pad_token` and the like, for the template. BOS and EOS are not among them.
    pub named_tokens: BTreeMap<String, String>,
    /// How the tokenizer's tokens differ from those that its file lists.
    pub amendments: Amendments,
    /// Where we do not follow the files.
    pub repairs: Vec<Repair>,
}

impl Text {
    /// A chat template that knows this model's named tokens.
    pub fn compile(&self, source: &str) -> Result<ChatTemplate, trefoil_text::Error> {
        let template = ChatTemplate::new(source, &self.name_of(self.bos), &self.name_of(self.eos))?;
        Ok(template.with_named_tokens(self.named_tokens.clone()))
    }

    fn name_of(&self, id: Option<u32>) -> Cow<'_, str> {
        String::from_utf8_lossy(id.map_or(&[], |id| self.tokenizer.token_bytes(id)))
    }

    /// Each token needs a row of the embedding, unless it is a control token that we never use.
    /// The text-only Gemma 3 models have no row for their last, `<image_soft_token>`.
    pub(crate) fn check_fits(&self, rows: usize) -> Result<(), Problem> {
        if self.suppressed_tokens.partition_point(|&id| (id as usize) < rows) == rows {
            return Err(SpecError::Inconsistent("suppresses every token".into()).into());
        }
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

/// Reads a `tokenizer.json`, and returns what builds its tokenizer.
fn json_builder(path: &Path) -> Result<Builder<'static>, LoadError> {
    let (path, json) = read_tokenizer_json(path)?;
    Ok(Box::new(move |amendments| {
        let tokenizer = Tokenizer::from_amended_json(&json, amendments);
        tokenizer.map_err(|cause| files::failed_download(&json).unwrap_or(cause.into())).at(&path)
    }))
}

/// `ids`, which `key` gave, if they are all among `tokens`.
fn known_ids(key: &str, ids: Vec<u32>, tokens: usize) -> Result<Vec<u32>, Problem> {
    match ids.iter().find(|&&id| id as usize >= tokens) {
        Some(&id) => Err(Problem::SpecialId { key: key.into(), id, tokens }),
        None => Ok(ids),
    }
}

fn sorted(mut ids: Vec<u32>) -> Vec<u32> {
    ids.sort_unstable();
    ids.dedup();
    ids
}
