//! Finding added and control tokens in a text.

use std::ops::Range;

use ahash::AHashSet;
use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::table::{Kind, Token, check_length};
use crate::Error;

/// A place in a text where one token is spelled out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Occurrence {
    pub(crate) id: u32,
    pub(crate) range: Range<usize>,
    pub(super) strips: (bool, bool),
}

/// Finds the tokens of one kind by their text.
pub(super) struct Finder {
    automaton: AhoCorasick,
    tokens: Vec<(u32, (bool, bool))>,
}

impl Finder {
    pub(super) fn new<'t>(tokens: &[Token<'t>], kind: Kind) -> Result<Self, Error> {
        // Of tokens with one text, the first is found. The rest would only slow the building.
        let mut seen = AHashSet::from([""]);
        let is_wanted =
            |(_, token): &(u32, &Token<'t>)| token.kind == kind && seen.insert(token.text);
        let wanted: Vec<_> = (0..).zip(tokens).filter(is_wanted).collect();
        wanted.iter().try_for_each(|(_, token)| check_length(token.text))?;
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(wanted.iter().map(|(_, token)| token.text))
            .map_err(|error| Error::InvalidTokenizer(error.to_string()))?;
        let tokens = wanted.iter().map(|&(id, token)| (id, token.strips)).collect();
        Ok(Self { automaton, tokens })
    }

    pub(super) fn find(&self, text: &str) -> impl Iterator<Item = Occurrence> {
        self.automaton.find_iter(text).map(|found| {
            let (id, strips) = self.tokens[found.pattern()];
            let range = found.range();
            Occurrence { id, range, strips }
        })
    }

    pub(super) fn id(&self, text: &str) -> Option<u32> {
        let first = self.find(text).next()?;
        (first.range.len() == text.len()).then_some(first.id)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = u32> {
        self.tokens.iter().map(|&(id, _)| id)
    }
}
