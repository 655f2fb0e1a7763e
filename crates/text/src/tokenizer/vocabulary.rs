//! The tokenizer as GGUF stores it.

use std::borrow::Cow;

use ahash::{AHashMap, AHashSet};

use super::json::TokenizerJson;
use super::scheme::{Scheme, SpacePrefix};
use super::table::{Kind, Token};
use super::{Tokenizer, alphabet, merges};
use crate::Error;
use crate::error::quoted;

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

impl Vocabulary<'static> {
    /// The GGUF form of a `tokenizer.json`, or an error if GGUF cannot say what it does.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        let file = TokenizerJson::parse(json)?;
        let scheme = file.scheme()?;
        let tokens = file.tokens()?;
        if tokens.iter().any(|token| token.strips != (false, false)) {
            return Err(Error::NotExpressible("an added token swallows whitespace"));
        }
        let merges = file.merges().collect::<Result<Vec<_>, _>>()?;
        let mut this = Self {
            tokens: (0..).zip(&tokens).map(stored_text).collect(),
            token_types: tokens.iter().map(|token| token.kind as i32).collect(),
            ..Self::default()
        };
        match scheme.sentencepiece {
            None => {
                let unnamed = Error::NotExpressible("GGUF has no name for its pre-tokenizer");
                this.model = "gpt2";
                this.pre = Some(scheme.name().ok_or(unnamed)?);
                let joined = merges.iter().map(|(l, r)| format!("{l} {r}").into());
                this.merges = joined.collect();
            }
            Some(prefix @ (SpacePrefix::Always | SpacePrefix::Never))
                if scheme == Scheme::sentencepiece(prefix) =>
            {
                this.model = "llama";
                this.add_space_prefix = Some(prefix == SpacePrefix::Always);
                this.scores = scores_for(&tokens, &merges)?;
            }
            Some(_) => {
                let why = "it places spaces or splits words otherwise than SentencePiece does";
                return Err(Error::NotExpressible(why));
            }
        }
        Ok(this)
    }
}

/// Other engines need each token's text to be unique, that of an unused id too.
fn stored_text((id, token): (u32, &Token)) -> Cow<'static, str> {
    match token.kind {
        Kind::Unused => format!("[PAD{id}]").into(),
        _ => token.text.to_owned().into(),
    }
}

/// Scores under which SentencePiece makes the same merges: minus each token's first rank.
fn scores_for(tokens: &[Token], merges: &[merges::Merge]) -> Result<Vec<f32>, Error> {
    let mut ranks = AHashMap::new();
    for (rank, &(left, right)) in merges.iter().enumerate() {
        ranks.entry([left, right].concat()).or_insert(rank);
    }
    let rank = |token: &Token| ranks.get(token.text).copied().unwrap_or(merges.len());
    let scores: Vec<_> = tokens.iter().map(|token| -(rank(token) as f32)).collect();
    let listed: AHashSet<_> = merges.iter().collect();
    let implied = merges::from_scores(tokens, &scores)?;
    if implied.iter().all(|merge| listed.contains(merge)) {
        Ok(scores)
    } else {
        Err(Error::NotExpressible("scores cannot describe its merges"))
    }
}

impl Vocabulary<'_> {
    pub(super) fn build(&self) -> Result<Tokenizer, Error> {
        let tokens = self.typed_tokens()?;
        match self.model {
            "gpt2" => {
                let unnamed = "its pre-tokenizer is not named (tokenizer.ggml.pre)";
                let pre = self.pre.ok_or(Error::InvalidTokenizer(unnamed.into()))?;
                let scheme = Scheme::named(pre)?;
                if self.merges.is_empty() && tokens.iter().any(is_merged) {
                    return Err(Error::InvalidTokenizer("it has no merges".into()));
                }
                let merges = self.merges.iter().map(|merge| merges::parse(merge));
                Tokenizer::new(&tokens, merges, &scheme)
            }
            "llama" => {
                self.check_count("scores", self.scores.len())?;
                let scheme = Scheme::sentencepiece(match self.add_space_prefix {
                    Some(false) => SpacePrefix::Never,
                    _ => SpacePrefix::Always,
                });
                let merges = merges::from_scores(&tokens, &self.scores)?;
                Tokenizer::new(&tokens, merges.into_iter().map(Ok), &scheme)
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
            let is_byte = || alphabet::fallback_byte(text).is_some();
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
            let strips = (false, false);
            tokens.push(Token { text, kind, strips });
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
