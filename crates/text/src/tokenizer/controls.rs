//! Finding the names of control tokens in a text.
//!
//! The `tokenizers` crate takes all such names as tokens, or none. In a chat, only those that the
//! template wrote may count, so it is never told about them.

use std::ops::Range;

use ahash::AHashSet;
use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::tokens::{Kind, MAX_TOKEN_BYTES, Matching, Token};
use crate::error::Error;

/// A place in a text where a control token's name is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Occurrence {
    pub(crate) id: u32,
    pub(crate) range: Range<usize>,
    pub(super) matching: Matching,
}

pub(super) struct Controls {
    names: AhoCorasick,
    /// The id of each name, and how it is matched.
    tokens: Vec<(u32, Matching)>,
}

impl Controls {
    pub(super) fn new<'t>(tokens: &[Token<'t>]) -> Result<Self, Error> {
        // Only the first token with a name can be found. The rest would just slow the building.
        let mut seen = AHashSet::from([""]);
        let is_wanted =
            |(_, token): &(u32, &Token<'t>)| token.kind == Kind::Control && seen.insert(token.text);
        let wanted: Vec<_> = (0..).zip(tokens).filter(is_wanted).collect();
        wanted.iter().try_for_each(|(_, token)| token.check_length())?;
        let names = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(wanted.iter().map(|(_, token)| token.text))
            .map_err(Error::invalid_tokenizer)?;
        let tokens = wanted.iter().map(|&(id, token)| (id, token.matching)).collect();
        Ok(Self { names, tokens })
    }

    pub(super) fn find(&self, text: &str) -> impl Iterator<Item = Occurrence> {
        self.names.find_iter(text).map(|found| {
            let (id, matching) = self.tokens[found.pattern()];
            Occurrence { id, range: found.range(), matching }
        })
    }

    /// The token with whose name `text` starts, and the length of that name.
    pub(super) fn leading(&self, text: &str) -> Option<(u32, usize)> {
        let start = &text[..text.floor_char_boundary(MAX_TOKEN_BYTES)];
        let first = self.find(start).next().filter(|first| first.range.start == 0)?;
        Some((first.id, first.range.end))
    }

    pub(super) fn id(&self, name: &str) -> Option<u32> {
        self.leading(name).filter(|&(_, len)| len == name.len()).map(|(id, _)| id)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = u32> {
        self.tokens.iter().map(|&(id, _)| id)
    }
}
