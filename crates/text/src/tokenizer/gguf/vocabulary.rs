//! From GGUF's keys to a tokenizer.

use std::borrow::Cow;

use tokenizers::pre_tokenizers::metaspace::PrependScheme;

use super::names::Named;
use super::word_piece::{MAX_CHARS, UNKNOWN};
use crate::error::{Error, quoted};
use crate::tokenizer::markers::GEMMA4_PRINTED;
use crate::tokenizer::model::{Algorithm, Definition, parse_merge};
use crate::tokenizer::pipeline::Pipeline;
use crate::tokenizer::spelling;
use crate::tokenizer::tokens::{Kind, Matching, Token};

/// The values of a GGUF file's `tokenizer.ggml.*` keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vocabulary<'a> {
    /// `model`: `gpt2` for byte-level BPE, `llama` for SentencePiece, `gemma4` for BPE with
    /// SentencePiece's spelling, or `bert` for WordPiece.
    pub model: &'a str,
    /// `pre`: the pre-tokenizer's name. `gpt2` needs it, and the others ignore it.
    pub pre: Option<&'a str>,
    /// `tokens`, in the order of their ids.
    pub tokens: Vec<Cow<'a, str>>,
    /// `merges`, each `left right`. `llama` has none.
    pub merges: Vec<Cow<'a, str>>,
    /// `scores`, one for each token. Only `llama` uses them.
    pub scores: Vec<f32>,
    /// `token_type`: 1 normal, 2 unknown, 3 control, 4 user-defined, 5 unused, 6 byte.
    /// If this is empty, every token is normal.
    pub token_types: Vec<i32>,
    /// `add_space_prefix`. Only `llama` uses it, and takes `None` as true.
    pub add_space_prefix: Option<bool>,
    /// `metaspace.prepend_scheme`: whether that space goes before the `first` part of a text, or
    /// `always`, after each marker too. With either, a part that starts with a space gets no other.
    pub prepend_scheme: Option<&'a str>,
    /// `normalizer.nfc`. Only `gpt2` uses it, and some pre-tokenizers imply it.
    pub nfc: bool,
    /// `normalizer.lowercase`. Only `bert` uses it, and takes `None` as true.
    pub lowercase: Option<bool>,
    /// `normalizer.strip_accents`. Only `bert` uses it, and by default does as with the case.
    pub strip_accents: Option<bool>,
    /// The added and control tokens that swallow the whitespace before them.
    pub lstrip: Vec<u32>,
    /// Those that swallow the whitespace after them.
    pub rstrip: Vec<u32>,
}

impl Vocabulary<'_> {
    /// Whether llama.cpp starts a text with BOS, if the file does not say.
    pub fn adds_bos(model: &str, pre: Option<&str>) -> bool {
        matches!(model, "llama" | "gemma4")
            || pre.is_some_and(|name| Named::find(name).is_ok_and(|named| named.adds_bos))
    }

    pub(in crate::tokenizer) fn definition(&self) -> Result<Definition<'_>, Error> {
        let tokens = self.typed_tokens()?;
        match self.model {
            "gpt2" => {
                let unnamed = "its pre-tokenizer is not named (tokenizer.ggml.pre)";
                let named = Named::find(self.pre.ok_or(Error::InvalidTokenizer(unnamed.into()))?)?;
                let algorithm = self.bpe(&tokens, named.whole_words)?;
                Ok(Definition { tokens, pipeline: named.pipeline(self.nfc)?, algorithm })
            }
            "gemma4" => {
                let algorithm = self.bpe(&tokens, false)?;
                Ok(Definition { tokens, pipeline: Pipeline::sentencepiece(false), algorithm })
            }
            "llama" => {
                self.check_count("scores", self.scores.len())?;
                let pipeline = self.sentencepiece_pipeline()?;
                let algorithm = Algorithm::SentencePiece { scores: &self.scores };
                Ok(Definition { tokens, pipeline, algorithm })
            }
            "bert" => {
                let pipeline = Pipeline::bert(self.lowercase.unwrap_or(true), self.strip_accents);
                let algorithm = Algorithm::WordPiece { unknown: UNKNOWN, max_chars: MAX_CHARS };
                Ok(Definition { tokens, pipeline, algorithm })
            }
            other => Err(Error::unsupported("model", other, "gpt2, llama, gemma4, bert")),
        }
    }

    fn bpe(&self, tokens: &[Token], whole_words: bool) -> Result<Algorithm<'_>, Error> {
        if self.merges.is_empty() && tokens.iter().any(is_merged) {
            return Err(Error::InvalidTokenizer("it has no merges".into()));
        }
        let merges = Box::new(self.merges.iter().map(|merge| parse_merge(merge)));
        Ok(Algorithm::Bpe { merges, whole_words })
    }

    fn sentencepiece_pipeline(&self) -> Result<Pipeline, Error> {
        Ok(match (self.add_space_prefix, self.prepend_scheme) {
            (Some(false), _) | (_, Some("never")) => Pipeline::sentencepiece(false),
            (_, None) => Pipeline::sentencepiece(true),
            (_, Some("first")) => Pipeline::metaspace(PrependScheme::First),
            (_, Some("always")) => Pipeline::metaspace(PrependScheme::Always),
            (_, Some(other)) => {
                return Err(Error::unsupported("prepend scheme", other, "first, always, never"));
            }
        })
    }

    fn typed_tokens(&self) -> Result<Vec<Token<'_>>, Error> {
        if !self.token_types.is_empty() {
            self.check_count("token types", self.token_types.len())?;
        }
        let mut tokens = Vec::with_capacity(self.tokens.len());
        for (id, text) in self.tokens.iter().enumerate() {
            let is_byte = || spelling::fallback_byte(text).is_some();
            let kind = match self.token_types.get(id).copied().unwrap_or(1) {
                0 | 1 | 6 if self.model != "gpt2" && is_byte() => Kind::Byte,
                0 | 1 | 6 => Kind::Normal,
                2 | 3 => Kind::Control,
                4 if self.model == "gemma4" && GEMMA4_PRINTED.contains(&&**text) => Kind::Control,
                4 => Kind::Added,
                5 => Kind::Unused,
                other => {
                    return Err(Error::InvalidTokenizer(format!(
                        "token {id}, {}, has type {other}; types go up to 6",
                        quoted(text)
                    )));
                }
            };
            tokens.push(Token::new(text, kind));
        }
        for &id in &self.lstrip {
            matching(&mut tokens, id)?.lstrip = true;
        }
        for &id in &self.rstrip {
            matching(&mut tokens, id)?.rstrip = true;
        }
        Ok(tokens)
    }

    fn check_count(&self, what: &str, count: usize) -> Result<(), Error> {
        let tokens = self.tokens.len();
        if count == tokens {
            return Ok(());
        }
        let why = format!("it has {tokens} tokens but {count} {what}");
        Err(Error::InvalidTokenizer(why))
    }
}

fn matching<'t>(tokens: &'t mut [Token], id: u32) -> Result<&'t mut Matching, Error> {
    let token = tokens.get_mut(id as usize).ok_or_else(|| {
        Error::InvalidTokenizer(format!("token {id} swallows whitespace, but does not exist"))
    })?;
    Ok(&mut token.matching)
}

fn is_merged(token: &Token) -> bool {
    token.kind == Kind::Normal && token.text.chars().nth(1).is_some()
}
