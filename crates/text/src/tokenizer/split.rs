//! Cutting text into the words within which BPE merges.
//!
//! The published patterns end in a lookahead. The `tokenizers` crate runs them on a backtracking
//! engine, and when a long run of spaces exhausts that, it silently takes the rest of the text
//! as one word. So they run on finite automata here, and the lookahead is done by hand.

use regex_automata::meta::Regex;

use crate::Error;

/// A run of whitespace, less its last character if a word follows.
const WHITESPACE_ENDING: &str = r"|\s+(?!\S)|\s+";

pub(super) struct Splitter(Regex);

impl Splitter {
    pub(super) fn new(pattern: &str) -> Result<Self, Error> {
        let regex = match pattern.strip_suffix(WHITESPACE_ENDING) {
            Some(words) => Regex::new_many(&[words, r"\s+"]),
            None => Regex::new(pattern),
        };
        regex.map(Self).map_err(|_| {
            let supported = r"regular expressions with no lookaround but a final \s+(?!\S)|\s+";
            Error::unsupported("split pattern", pattern, supported)
        })
    }

    /// The length of the first word of `text`: a match, or the gap before one.
    fn first_word_len(&self, text: &str, start: usize) -> usize {
        let input = regex_automata::Input::new(text).range(start..);
        let Some(found) = self.0.find_iter(input).find(|found| !found.is_empty()) else {
            return text.len() - start;
        };
        if found.start() > start {
            return found.start() - start;
        }
        let is_whitespace = found.pattern().as_usize() == 1;
        match text[found.range()].char_indices().next_back() {
            Some((last, _)) if is_whitespace && last > 0 && found.end() < text.len() => last,
            _ => found.len(),
        }
    }
}

/// Applies each splitter to the words of the one before, and visits the final words in order.
pub(super) fn for_each_word(
    splitters: &[Splitter],
    text: &str,
    visit: &mut dyn FnMut(&str) -> Result<(), Error>,
) -> Result<(), Error> {
    let Some((splitter, later)) = splitters.split_first() else {
        return visit(text);
    };
    let mut start = 0;
    while start < text.len() {
        let end = start + splitter.first_word_len(text, start);
        for_each_word(later, &text[start..end], visit)?;
        start = end;
    }
    Ok(())
}
