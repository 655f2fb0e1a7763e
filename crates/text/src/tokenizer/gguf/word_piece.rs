//! WordPiece in GGUF, which marks the start of a word with `▁` where others mark the rest with `##`.

use std::borrow::Cow;

use super::vocabulary::Vocabulary;
use crate::error::Error;
use crate::tokenizer::model::Algorithm;
use crate::tokenizer::pipeline::Pipeline;
use crate::tokenizer::spelling::{CONTINUATION, SPACE_SIGN};
use crate::tokenizer::tokens::Kind;

// GGUF has no keys for these, and every BERT has the same.
pub(super) const UNKNOWN: &str = "[UNK]";
pub(super) const MAX_CHARS: usize = 100;

/// A token as WordPiece spells it. Names in brackets, such as `[CLS]`, have no mark.
fn from_gguf(token: &str) -> String {
    match token.strip_prefix(SPACE_SIGN) {
        Some(start) if !start.is_empty() => start.to_owned(),
        _ if token.starts_with('[') && token.ends_with(']') => token.to_owned(),
        _ => format!("{CONTINUATION}{token}"),
    }
}

fn to_gguf(token: &str) -> String {
    token.strip_prefix(CONTINUATION).map_or_else(|| format!("{SPACE_SIGN}{token}"), str::to_owned)
}

impl Vocabulary<'_> {
    /// With WordPiece's own spelling, if that is its model.
    pub(in crate::tokenizer) fn respelled(&self) -> Cow<'_, Self> {
        let mut vocabulary = Cow::Borrowed(self);
        if self.model == "bert" {
            vocabulary.to_mut().respell(from_gguf);
        }
        vocabulary
    }

    fn respell(&mut self, spell: fn(&str) -> String) {
        for (id, token) in self.tokens.iter_mut().enumerate() {
            if self.token_types.get(id) != Some(&(Kind::Control as i32)) {
                *token = spell(token).into();
            }
        }
    }

    /// Makes a vocabulary with WordPiece's tokens say what this pipeline and algorithm do.
    pub(super) fn describe_word_piece(
        &mut self,
        pipeline: &Pipeline,
        algorithm: &Algorithm,
    ) -> Result<(), Error> {
        let choices =
            [true, false].map(|case| [None, Some(true), Some(false)].map(|it| (case, it)));
        let fits = |&(case, accents): &_| Pipeline::bert(case, accents) == *pipeline;
        let is_berts =
            matches!(algorithm, Algorithm::WordPiece { unknown: UNKNOWN, max_chars: MAX_CHARS });
        let choice = choices.into_iter().flatten().find(fits).filter(|_| is_berts);
        let Some((lowercase, strip_accents)) = choice else {
            return Err(Error::NotExpressible("its WordPiece cuts text otherwise than BERT's"));
        };
        self.model = "bert";
        self.lowercase = Some(lowercase);
        self.strip_accents = strip_accents;
        let own = self.tokens.clone();
        self.respell(to_gguf);
        if self.respelled().tokens != own {
            return Err(Error::NotExpressible("one of its tokens would be read as another"));
        }
        Ok(())
    }
}
