//! SentencePiece's BPE, as GGUF stores it: a score for each token, and no list of merges.
//!
//! The `tokenizers` crate needs that list. Working it out for Gemma's 262,144 tokens takes several
//! times as long as all the rest of a small model's start.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ahash::AHashMap;

use super::spelling::fallback_token;
use super::tokens::{Kind, Token};
use crate::error::{Error, quoted};

pub(super) struct SentencePiece {
    pieces: AHashMap<Box<str>, Piece>,
}

struct Piece {
    id: u32,
    /// Its score. `None` for added and byte tokens, which no merge makes.
    priority: Option<i32>,
}

/// Two neighbours in a text that make a token: `start..middle` and `middle..end`.
/// The greatest has the best score, and among equals is the leftmost.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pair {
    priority: i32,
    start: Reverse<usize>,
    middle: usize,
    end: usize,
}

impl SentencePiece {
    pub(super) fn new(tokens: &[Token], scores: &[f32]) -> Result<Self, Error> {
        let mut pieces = AHashMap::with_capacity(tokens.len());
        for ((id, token), &score) in (0..).zip(tokens).zip(scores) {
            if !token.is_text() {
                continue;
            }
            token.check_length()?;
            let is_merged = token.kind == Kind::Normal;
            if is_merged && score.is_nan() {
                let why = format!("the score of {} is NaN", quoted(token.text));
                return Err(Error::InvalidTokenizer(why));
            }
            let piece = Piece { id, priority: is_merged.then(|| ordered(score)) };
            if let Some(first) = pieces.insert(token.text.into(), piece) {
                return Err(token.repeated(first.id, id));
            }
        }
        Ok(Self { pieces })
    }

    pub(super) fn token_id(&self, text: &str) -> Option<u32> {
        self.pieces.get(text).map(|piece| piece.id)
    }

    /// Starts from single characters, and merges the best pair of neighbours until none is left.
    /// A character that has no token becomes the tokens of its bytes.
    pub(super) fn tokenize(&self, text: &str, ids: &mut Vec<u32>) {
        let pair = |start, middle, end| {
            let priority = self.pieces.get(&text[start..end])?.priority?;
            Some(Pair { priority, start: Reverse(start), middle, end })
        };
        // For the part that starts at each byte: where it ends, and where the one before it starts.
        // An end of 0 means that no part starts there.
        let mut ends = vec![0; text.len()];
        let mut previous = vec![0; text.len() + 1];
        let mut pairs = BinaryHeap::new();
        for (start, c) in text.char_indices() {
            let end = start + c.len_utf8();
            ends[start] = end;
            previous[end] = start;
            if start > 0 {
                pairs.extend(pair(previous[start], start, end));
            }
        }

        while let Some(Pair { start: Reverse(start), middle, end, .. }) = pairs.pop() {
            if ends[start] != middle || ends[middle] != end {
                continue; // One of the two has since been merged with its other neighbour.
            }
            ends[start] = end;
            ends[middle] = 0;
            previous[end] = start;
            if start > 0 {
                pairs.extend(pair(previous[start], start, end));
            }
            if end < text.len() {
                pairs.extend(pair(start, end, ends[end]));
            }
        }

        let mut start = 0;
        while start < text.len() {
            let part = &text[start..ends[start]];
            match self.token_id(part) {
                Some(id) => ids.push(id),
                None => ids.extend(part.bytes().filter_map(|b| self.token_id(&fallback_token(b)))),
            }
            start = ends[start];
        }
    }
}

/// An integer that sorts as `score` does, since a heap cannot hold floats.
fn ordered(score: f32) -> i32 {
    let magnitude = score.abs().to_bits() as i32;
    if score < 0.0 { -magnitude } else { magnitude }
}
