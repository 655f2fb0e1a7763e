//! The tokens, and the bytes that each stands for.

use serde::Deserialize;

use super::spelling::{self, Spelling};
use crate::error::{Error, quoted};

/// The longest added, control or SentencePiece token. The time to search a text for a token grows
/// with the token's length.
pub(super) const MAX_TOKEN_BYTES: usize = 512;
/// The most ids that may have no token, which bounds what one large id can allocate.
pub(super) const MAX_UNUSED_IDS: usize = 1 << 16;

/// A token's role. The values are those of `tokenizer.ggml.token_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Normal = 1,
    /// A marker such as `<|eot_id|>`, which no user's text can produce.
    Control = 3,
    /// Text that is one token wherever it appears, such as `<think>`.
    Added = 4,
    Unused = 5,
    /// One byte of a character that has no token, such as `<0xE4>`.
    Byte = 6,
}

/// How an added or control token is found in a text. The names are those of `tokenizer.json`.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(default)]
pub(super) struct Matching {
    /// It swallows the whitespace before it.
    pub(super) lstrip: bool,
    /// It swallows the whitespace after it.
    pub(super) rstrip: bool,
    /// It is not found inside a longer word.
    pub(super) single_word: bool,
    /// It is looked for after the text has been normalized.
    pub(super) normalized: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    pub(super) kind: Kind,
    pub(super) matching: Matching,
}

impl<'a> Token<'a> {
    pub(super) fn new(text: &'a str, kind: Kind) -> Self {
        Self { text, kind, matching: Matching::default() }
    }

    /// Whether a user's text may become this token.
    pub(super) fn is_text(&self) -> bool {
        !matches!(self.kind, Kind::Control | Kind::Unused) && !self.text.is_empty()
    }

    pub(super) fn check_length(&self) -> Result<(), Error> {
        match self.text.len() {
            ..=MAX_TOKEN_BYTES => Ok(()),
            len => Err(Error::InvalidTokenizer(format!(
                "the token {} has {len} bytes, and the limit is {MAX_TOKEN_BYTES}",
                quoted(self.text)
            ))),
        }
    }

    /// The error for this token at two ids.
    pub(super) fn repeated(&self, first: u32, second: u32) -> Error {
        let text = quoted(self.text);
        Error::InvalidTokenizer(format!("tokens {first} and {second} are both {text}"))
    }
}

/// The bytes of all tokens, end to end.
pub(super) struct Table {
    bytes: Vec<u8>,
    /// Token `id` has the bytes from `bounds[id]` to `bounds[id + 1]`.
    bounds: Vec<usize>,
    pub(super) kinds: Vec<Kind>,
}

impl Table {
    pub(super) fn new(tokens: &[Token], spelling: Spelling) -> Self {
        let mut bytes = Vec::new();
        let mut bounds = Vec::with_capacity(tokens.len() + 1);
        bounds.push(0);
        for &Token { text, kind, .. } in tokens {
            match kind {
                Kind::Unused => {}
                Kind::Byte => bytes.extend(spelling::fallback_byte(text)),
                Kind::Control => bytes.extend(text.as_bytes()),
                Kind::Added if spelling == Spelling::ByteLevel => bytes.extend(text.as_bytes()),
                Kind::Normal | Kind::Added => spelling.push_bytes(text, &mut bytes),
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
