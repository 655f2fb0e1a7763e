//! What a model's other files, or a repair, say about its tokens.

use ahash::{AHashMap, AHashSet};
use serde::Deserialize;

use super::tokens::{Kind, MAX_UNUSED_IDS, Matching, Token};
use crate::error::{Error, quoted};

/// Changes to the tokens that a tokenizer's own file lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amendments {
    /// Tokens by their ids, as in `added_tokens_decoder`. One that the tokenizer has keeps its id,
    /// and one whose id belongs to another is left out.
    pub added: Vec<(u32, AddedToken)>,
    /// The ids of tokens that become control tokens.
    pub controls: Vec<u32>,
}

/// A token that is found in a text before that is cut into words.
#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct AddedToken {
    content: String,
    #[serde(default)]
    special: bool,
    #[serde(flatten)]
    matching: Matching,
    /// Whether the tokenizer's own entry for it counts instead.
    #[serde(skip)]
    yields: bool,
}

impl AddedToken {
    /// A token for a tokenizer that has not added this text itself.
    pub fn unless_listed(content: String, special: bool) -> Self {
        Self { content, special, matching: Matching::default(), yields: true }
    }

    pub(super) fn token(&self) -> Token<'_> {
        let kind = if self.special { Kind::Control } else { Kind::Added };
        Token { text: &self.content, kind, matching: self.matching }
    }
}

impl Amendments {
    pub(super) fn apply<'a>(&'a self, tokens: &mut Vec<Token<'a>>) -> Result<(), Error> {
        if !self.added.is_empty() {
            self.add(tokens)?;
        }
        for &id in &self.controls {
            if let Some(token) = tokens.get_mut(id as usize) {
                token.kind = Kind::Control;
            }
        }
        Ok(())
    }

    fn add<'a>(&'a self, tokens: &mut Vec<Token<'a>>) -> Result<(), Error> {
        let texts: AHashSet<_> = self.added.iter().map(|(_, added)| &*added.content).collect();
        let mut known: AHashMap<_, _> = (tokens.iter().enumerate())
            .filter(|(_, token)| token.kind != Kind::Unused && texts.contains(token.text))
            .map(|(id, token)| (token.text, id))
            .collect();
        let most = tokens.len() + self.added.len() + MAX_UNUSED_IDS;
        for (id, added) in self.added.iter().filter(|(_, added)| !added.content.is_empty()) {
            let token = added.token();
            let id = known.get(token.text).copied().unwrap_or(*id as usize);
            if id >= most {
                let why = format!("the added token {} has the id {id}", quoted(token.text));
                return Err(Error::InvalidTokenizer(why));
            }
            tokens.resize(tokens.len().max(id + 1), Token::new("", Kind::Unused));
            let old = &mut tokens[id];
            let yields = added.yields && old.kind != Kind::Normal;
            if old.kind == Kind::Unused || old.text == token.text && !yields {
                let kind = match old.kind {
                    Kind::Control | Kind::Byte => old.kind,
                    _ => token.kind,
                };
                *old = Token { kind, ..token };
                known.insert(token.text, id);
            }
        }
        Ok(())
    }
}
