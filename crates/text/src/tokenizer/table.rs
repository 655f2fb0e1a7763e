//! The tokens: what each stands for, and finding the added ones in a text.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::alphabet::{self, SPACE_SIGN};
use crate::Error;

/// A token's role. The values are those of `tokenizer.ggml.token_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Normal = 1,
    /// A marker such as `<|eot_id|>`, which no user's text can produce.
    Control = 3,
    /// Text that is one token wherever it appears, such as `<think>`.
    Added = 4,
    Unused = 5,
    Byte = 6,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    pub(super) kind: Kind,
    /// Whether an added or control token swallows the whitespace before it, and after it.
    pub(super) strips: (bool, bool),
}

/// The bytes of all tokens, end to end.
pub(super) struct Table {
    bytes: Vec<u8>,
    bounds: Vec<usize>,
    pub(super) kinds: Vec<Kind>,
}

impl Table {
    pub(super) fn new(tokens: &[Token], is_sentencepiece: bool) -> Self {
        let mut bytes = Vec::new();
        let mut bounds = Vec::with_capacity(tokens.len() + 1);
        bounds.push(0);
        for &Token { text, kind, .. } in tokens {
            match kind {
                Kind::Unused => {}
                Kind::Byte => bytes.extend(alphabet::fallback_byte(text)),
                Kind::Normal | Kind::Added if is_sentencepiece => {
                    bytes.extend(text.replace(SPACE_SIGN, " ").bytes());
                }
                Kind::Normal => alphabet::push_bytes(text, &mut bytes),
                Kind::Control | Kind::Added => bytes.extend(text.bytes()),
            }
            bounds.push(bytes.len());
        }
        bytes.shrink_to_fit();
        Self { bytes, bounds, kinds: tokens.iter().map(|token| token.kind).collect() }
    }

    pub(super) fn bytes(&self, id: usize) -> &[u8] {
        match self.bounds.get(id..) {
            Some(&[start, end, ..]) => &self.bytes[start..end],
            _ => &[],
        }
    }
}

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
    pub(super) fn new(tokens: &[Token], kind: Kind) -> Result<Self, Error> {
        let wanted = (0..).zip(tokens);
        let wanted = wanted.filter(|(_, token)| token.kind == kind && !token.text.is_empty());
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(wanted.clone().map(|(_, token)| token.text))
            .map_err(|error| Error::InvalidTokenizer(error.to_string()))?;
        let tokens = wanted.map(|(id, token)| (id, token.strips)).collect();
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
