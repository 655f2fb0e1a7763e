//! From GGUF's keys to a tokenizer.

use std::borrow::Cow;

use super::names::Named;
use crate::error::{Error, quoted};
use crate::tokenizer::model::{Algorithm, Definition, parse_merge};
use crate::tokenizer::pipeline::Pipeline;
use crate::tokenizer::spelling;
use crate::tokenizer::tokens::{Kind, Token};

/// The values of a GGUF file's `tokenizer.ggml.*` keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vocabulary<'a> {
    /// `model`: `gpt2` for byte-level BPE, or `llama` for SentencePiece.
    pub model: &'a str,
    /// `pre`: the pre-tokenizer's name. `gpt2` needs it, and `llama` ignores it.
    pub pre: Option<&'a str>,
    /// `tokens`, in the order of their ids.
    pub tokens: Vec<Cow<'a, str>>,
    /// `merges`, each `left right`. Only `gpt2` uses them.
    pub merges: Vec<Cow<'a, str>>,
    /// `scores`, one for each token. Only `llama` uses them.
    pub scores: Vec<f32>,
    /// `token_type`: 1 normal, 2 unknown, 3 control, 4 user-defined, 5 unused, 6 byte.
    /// If this is empty, every token is normal.
    pub token_types: Vec<i32>,
    /// `add_space_prefix`. Only `llama` uses it, and takes `None` as true.
    pub add_space_prefix: Option<bool>,
}

impl Vocabulary<'_> {
    pub(in crate::tokenizer) fn definition(&self) -> Result<Definition<'_>, Error> {
        let tokens = self.typed_tokens()?;
        match self.model {
            "gpt2" => {
                let unnamed = "its pre-tokenizer is not named (tokenizer.ggml.pre)";
                let named = Named::find(self.pre.ok_or(Error::InvalidTokenizer(unnamed.into()))?)?;
                if self.merges.is_empty() && tokens.iter().any(is_merged) {
                    return Err(Error::InvalidTokenizer("it has no merges".into()));
                }
                let merges = Box::new(self.merges.iter().map(|merge| parse_merge(merge)));
                let algorithm = Algorithm::Bpe { merges, whole_words: named.whole_words };
                Ok(Definition { tokens, pipeline: named.pipeline()?, algorithm })
            }
            "llama" => {
                self.check_count("scores", self.scores.len())?;
                let pipeline = Pipeline::sentencepiece(self.add_space_prefix.unwrap_or(true));
                let algorithm = Algorithm::SentencePiece { scores: &self.scores };
                Ok(Definition { tokens, pipeline, algorithm })
            }
            other => Err(Error::unsupported("model", other, "gpt2, llama")),
        }
    }

    fn typed_tokens(&self) -> Result<Vec<Token<'_>>, Error> {
        if !self.token_types.is_empty() {
            self.check_count("token types", self.token_types.len())?;
        }
        let mut tokens = Vec::with_capacity(self.tokens.len());
        for (id, text) in self.tokens.iter().enumerate() {
            let is_byte = || spelling::fallback_byte(text).is_some();
            let kind = match self.token_types.get(id).copied().unwrap_or(1) {
                0 | 1 | 6 if self.model == "llama" && is_byte() => Kind::Byte,
                0 | 1 | 6 => Kind::Normal,
                2 | 3 => Kind::Control,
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

fn is_merged(token: &Token) -> bool {
    token.kind == Kind::Normal && token.text.chars().nth(1).is_some()
}
