//! The tokenizer as Hugging Face's `tokenizer.json` stores it.
//!
//! The `tokenizers` crate reads the steps of the pipeline, but not the whole file. Its reader panics
//! on a file that is cut short or has a bad merge, needs twice the memory for Gemma's, and leaves
//! control tokens in the model, where a user's text could merge into one.

mod steps;
mod strings;

use ahash::AHashMap;
use serde::Deserialize;
use serde_json::Value;

use self::strings::{MergeJson, Text};
use super::amendments::AddedToken;
use super::model::{Algorithm, Definition};
use super::spelling::{self, CONTINUATION};
use super::tokens::{Kind, MAX_TOKEN_BYTES, MAX_UNUSED_IDS, Token};
use crate::error::{Error, one_line, quoted};

/// Truncation and padding are not read: a prompt is never cut or filled.
#[derive(Deserialize)]
pub(super) struct TokenizerJson<'a> {
    #[serde(default)]
    added_tokens: Vec<Listed>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Deserialize)]
struct Listed {
    id: u32,
    #[serde(flatten)]
    token: AddedToken,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Model<'a> {
    /// Read only to refuse other types by name. Older files have none, so the fields decide.
    #[serde(rename = "type")]
    _type: Option<ModelType>,
    #[serde(borrow)]
    vocab: AHashMap<Text<'a>, u32>,
    #[serde(borrow)]
    merges: Option<Vec<MergeJson<'a>>>,
    byte_fallback: bool,
    ignore_merges: bool,
    dropout: Option<f32>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    unk_token: Option<String>,
    max_input_chars_per_word: Option<usize>,
}

#[derive(Deserialize)]
enum ModelType {
    #[serde(rename = "BPE")]
    Bpe,
    WordPiece,
}

impl<'a> TokenizerJson<'a> {
    pub(super) fn parse(json: &'a str) -> Result<Self, Error> {
        serde_json::from_str(json.trim_start_matches('\u{FEFF}'))
            .map_err(|error| Error::UnreadableTokenizer(one_line(&error.to_string())))
    }

    pub(super) fn definition(&self) -> Result<Definition<'_>, Error> {
        let algorithm = self.model.algorithm()?;
        let is_word_piece = matches!(algorithm, Algorithm::WordPiece { .. });
        let pipeline = steps::pipeline(&self.normalizer, &self.pre_tokenizer, is_word_piece)?;
        Ok(Definition { tokens: self.tokens()?, pipeline, algorithm })
    }

    /// The tokens that the post-processor puts before a text, and after it.
    pub(super) fn frame(&self) -> Result<[Option<u32>; 2], Error> {
        let steps = steps::list(&self.post_processor, "processors")?;
        let find = |end: fn(&[Value]) -> Option<&Value>, bert_key: &str| {
            steps.iter().find_map(|step| {
                let id = match step["single"].as_array() {
                    Some(parts) => {
                        let name = end(parts)?["SpecialToken"]["id"].as_str()?;
                        &step["special_tokens"][name]["ids"][0]
                    }
                    None if step["type"] == "BertProcessing" => &step[bert_key][1],
                    None => return None,
                };
                id.as_u64()?.try_into().ok()
            })
        };
        Ok([find(<[_]>::first, "cls"), find(<[_]>::last, "sep")])
    }

    fn tokens(&self) -> Result<Vec<Token<'_>>, Error> {
        let learnt = self.model.vocab.iter().map(|(Text(text), &id)| {
            let is_byte = self.model.byte_fallback && spelling::fallback_byte(text).is_some();
            (id, Token::new(text, if is_byte { Kind::Byte } else { Kind::Normal }))
        });
        let added = self.added_tokens.iter().map(|added| (added.id, added.token.token()));

        let count = self.model.vocab.len() + self.added_tokens.len();
        let mut tokens = Vec::with_capacity(count);
        for (id, token) in learnt.chain(added) {
            let id = id as usize;
            if id >= count + MAX_UNUSED_IDS {
                let text = quoted(token.text);
                let why = format!("{text} has id {id}, but there are only {count} tokens");
                return Err(Error::InvalidTokenizer(why));
            }
            tokens.resize(tokens.len().max(id + 1), Token::new("", Kind::Unused));
            let old = std::mem::replace(&mut tokens[id], token);
            if old.kind != Kind::Unused && old.text != token.text {
                let why =
                    format!("{} and {} both have id {id}", quoted(old.text), quoted(token.text));
                return Err(Error::InvalidTokenizer(why));
            }
        }
        Ok(tokens)
    }
}

impl Model<'_> {
    fn algorithm(&self) -> Result<Algorithm<'_>, Error> {
        if let Some(dropout) = self.dropout.filter(|&dropout| dropout != 0.0) {
            return Err(Error::unsupported("dropout", &dropout.to_string(), "none"));
        }
        let prefix = self.continuing_subword_prefix.as_deref().unwrap_or_default();
        let suffix = self.end_of_word_suffix.as_deref().unwrap_or_default();
        let usual_prefix = if self.merges.is_some() { "" } else { CONTINUATION };
        let algorithm = match (&self.merges, &self.unk_token, self.max_input_chars_per_word) {
            (Some(merges), ..) => {
                let merges = Box::new(merges.iter().map(MergeJson::parts));
                Algorithm::Bpe { merges, whole_words: self.ignore_merges }
            }
            (None, Some(unknown), Some(max_chars @ ..=MAX_TOKEN_BYTES)) => {
                Algorithm::WordPiece { unknown, max_chars }
            }
            _ => {
                return Err(Error::InvalidTokenizer(format!(
                    "it has neither BPE's merges, nor WordPiece's unk_token and a \
                     max_input_chars_per_word of at most {MAX_TOKEN_BYTES}"
                )));
            }
        };
        if prefix != usual_prefix || !suffix.is_empty() {
            let affix = if suffix.is_empty() { prefix } else { suffix };
            return Err(Error::unsupported("word affix", affix, "none for BPE, ## for WordPiece"));
        }
        Ok(algorithm)
    }
}
