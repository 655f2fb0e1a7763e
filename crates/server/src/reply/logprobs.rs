//! Log-probabilities, in OpenAI's two forms. They can be most of a response, so they are written
//! out directly: as `Value`s they would take ten times the memory.

use std::borrow::Cow;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use trefoil::{Logprobs, Model};

#[derive(Serialize)]
pub(super) struct ScoredToken {
    #[serde(flatten)]
    chosen: Scored,
    top_logprobs: Vec<Scored>,
}

struct Scored {
    bytes: Vec<u8>,
    logprob: f32,
}

/// An object from each token's text to its log-probability.
pub(super) struct Alternatives(Vec<Scored>);

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Scores {
    Chat {
        content: Vec<ScoredToken>,
        refusal: Option<String>,
    },
    Completion {
        tokens: Vec<String>,
        token_logprobs: Vec<f32>,
        top_logprobs: Vec<Option<Alternatives>>,
        text_offset: Vec<usize>,
    },
}

impl ScoredToken {
    pub(super) fn new(logprobs: &Logprobs, model: &Model) -> Self {
        let scored = |&(id, logprob): &_| Scored { bytes: model.token_bytes(id).to_vec(), logprob };
        Self {
            chosen: scored(&(logprobs.id, logprobs.logprob)),
            top_logprobs: logprobs.top.iter().map(scored).collect(),
        }
    }

    /// A prompt's first token, which nothing predicts. JSON has NaN as null.
    pub(super) fn unscored(id: u32, model: &Model) -> Self {
        let chosen = Scored { bytes: model.token_bytes(id).to_vec(), logprob: f32::NAN };
        Self { chosen, top_logprobs: Vec::new() }
    }

    /// The characters that begin in it.
    pub(super) fn characters(&self) -> isize {
        self.chosen.bytes.iter().filter(|&byte| byte & 0xC0 != 0x80).count() as isize
    }

    fn into_alternatives(self) -> Option<Alternatives> {
        if self.chosen.logprob.is_nan() {
            return None;
        }
        let mut distinct = Vec::<Scored>::new();
        for scored in self.top_logprobs.into_iter().chain([self.chosen]) {
            if distinct.iter().all(|earlier| earlier.bytes != scored.bytes) {
                distinct.push(scored);
            }
        }
        Some(Alternatives(distinct))
    }
}

impl Scores {
    pub(super) fn of_chat(content: Vec<ScoredToken>) -> Self {
        Self::Chat { content, refusal: None }
    }

    /// `characters` counts those of the text so far. Below 0, tokens stand for none of it.
    pub(super) fn of_completion(tokens: Vec<ScoredToken>, characters: &mut isize) -> Self {
        let chosen = || tokens.iter().map(|token| &token.chosen);
        let offset = |token: &ScoredToken| {
            std::mem::replace(characters, *characters + token.characters()).max(0) as usize
        };
        Self::Completion {
            tokens: chosen().map(|token| token.text().into_owned()).collect(),
            token_logprobs: chosen().map(|token| token.logprob).collect(),
            text_offset: tokens.iter().map(offset).collect(),
            top_logprobs: tokens.into_iter().map(ScoredToken::into_alternatives).collect(),
        }
    }
}

impl Scored {
    /// A token that is only part of a character is written as OpenAI writes it: `bytes:\xe2\x80`.
    fn text(&self) -> Cow<'_, str> {
        match str::from_utf8(&self.bytes) {
            Ok(text) => text.into(),
            Err(_) => format!("bytes:{}", self.bytes.escape_ascii()).into(),
        }
    }
}

impl Serialize for Scored {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Scored", 3)?;
        object.serialize_field("token", &self.text())?;
        object.serialize_field("logprob", &self.logprob)?;
        object.serialize_field("bytes", &self.bytes)?;
        object.end()
    }
}

impl Serialize for Alternatives {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|scored| (scored.text(), scored.logprob)))
    }
}
