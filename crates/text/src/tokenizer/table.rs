//! The tokens, and the bytes that each stands for.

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
