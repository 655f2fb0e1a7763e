//! The tokens: what each stands for, and finding the added ones in a text.

use std::ops::Range;

use ahash::AHashSet;
use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::alphabet::{self, SPACE_SIGN};
use crate::Error;
use crate::error::quoted;

/// The longest token that is added, a control or SentencePiece's. Searching a text for a token,
/// and a token for its merges, both take time in proportion to its length at each position.
const MAX_TOKEN_BYTES: usize = 512;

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

pub(super) fn check_length(token: &str) -> Result<(), Error> {
    if token.len() <= MAX_TOKEN_BYTES {
        return Ok(());
    }
    let (len, token) = (token.len(), quoted(token));
    let why = format!("the token {token} has {len} bytes, and the limit is {MAX_TOKEN_BYTES}");
    Err(Error::InvalidTokenizer(why))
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
