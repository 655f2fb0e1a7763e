//! Finding the markers of a template, by having it lay out one exchange.

use super::mask::{leading_tag, tags_in};
use super::{Chat, ChatTemplate, Message};
use crate::tokenizer::Tokenizer;

const QUESTION: &str = "Where does this turn end";
const ANSWER: &str = "It ends just here";

/// The tokens that a template puts around a question and its answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TurnMarkers {
    /// The one that closes the assistant's turn.
    pub end: u32,
    /// All that are named as only markers are, as in `<|im_start|>`.
    pub all: Vec<u32>,
}

/// Whether this text has the form `<name>` or `[name]`.
pub fn is_tag(text: &str) -> bool {
    text.len() > 2 && leading_tag(text) == Some(text)
}

impl ChatTemplate {
    /// `None` if it closes the assistant's turn with plain text, or cannot render the exchange.
    pub fn turn_markers(&self, tokenizer: &Tokenizer) -> Option<TurnMarkers> {
        let messages = [Message::user(QUESTION), Message::assistant(ANSWER)];
        let chat = Chat { add_generation_prompt: false, ..Chat::new(&messages) };
        let text = self.render(&chat).ok()?;
        let end = closing_marker(tokenizer, text.rsplit_once(ANSWER)?.1)?;
        let markers = tags_in(&text).filter(|tag| tag.starts_with("<|") || tag.starts_with("<｜"));
        Some(TurnMarkers { end, all: markers.filter_map(|tag| tokenizer.token_id(tag)).collect() })
    }
}

/// The first token of what follows an answer. A tag such as `</answer>` counts only if it is last.
fn closing_marker(tokenizer: &Tokenizer, mut rest: &str) -> Option<u32> {
    let mut found = None;
    loop {
        rest = rest.trim_start();
        if let Some(control) = tokenizer.leading_control(rest) {
            return Some(control);
        }
        let Some(tag) = leading_tag(rest).filter(|tag| is_tag(tag)) else { return found };
        // Qwen's vocabulary learnt `</s>` from web pages, and no model of it ends a turn so.
        let is_text = |&id: &u32| tokenizer.is_byte_level() && tokenizer.is_ordinary(id);
        found = tokenizer.token_id(tag).filter(|id| !(tag.starts_with("</") && is_text(id)));
        if tag == "</s>" || !tag.starts_with("</") {
            return found;
        }
        rest = &rest[tag.len()..];
    }
}
