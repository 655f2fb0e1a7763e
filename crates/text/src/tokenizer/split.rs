//! Cutting text into the words within which BPE merges.
//!
//! The published patterns end in a lookahead. The `tokenizers` crate runs them on a backtracking
//! engine, and when a long run of spaces exhausts that, it silently takes the rest of the text
//! as one word. So they run on finite automata here, and the lookahead is done by hand.

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_syntax::ast::{self, Ast};
use regex_syntax::hir::Hir;

use crate::error::Error;

/// A run of whitespace, less its last character if a word follows.
const WHITESPACE_ENDING: &str = r"|\s+(?!\S)|\s+";
/// The longest pattern. Parsing one takes kilobytes of memory for each `\p{L}` in it.
const MAX_PATTERN_BYTES: usize = 8 << 10;

/// Makes a word of each match of a pattern, and of each gap between two matches.
pub(super) struct Splitter {
    /// Patterns are compared as parsed, since files spell one in several ways.
    parts: Vec<Hir>,
    regex: Regex,
}

impl PartialEq for Splitter {
    fn eq(&self, other: &Self) -> bool {
        self.parts == other.parts
    }
}

impl Splitter {
    pub(super) fn new(pattern: &str) -> Result<Self, Error> {
        let parts = match pattern.strip_suffix(WHITESPACE_ENDING) {
            Some(words) => &[words, r"\s+"][..],
            None => &[pattern],
        };
        let parts: Option<Vec<_>> = parts.iter().map(|part| parse(part)).collect();
        let built = parts.and_then(|parts| {
            Some(Self { regex: Regex::builder().build_many_from_hir(&parts).ok()?, parts })
        });
        built.ok_or_else(|| {
            let supported = r"regular expressions with no empty match, no possessive repeat and no lookaround but a final \s+(?!\S)|\s+";
            Error::unsupported("split pattern", pattern, supported)
        })
    }

    /// The length of the word of `text` that begins at `start`.
    pub(super) fn word_len(&self, text: &str, start: usize) -> usize {
        let input = regex_automata::Input::new(text).range(start..);
        let Some(found) = self.regex.find(input) else {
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

/// Patterns are written for the Oniguruma engine. This gives `None` for one that would mean
/// something else here, or that can match nothing and so would never advance.
fn parse(pattern: &str) -> Option<Hir> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return None;
    }
    ast::visit(&ast::parse::Parser::new().parse(pattern).ok()?, NoPossessive).ok()?;
    let parsed = syntax::parse_with(pattern, &syntax::Config::new().multi_line(true)).ok()?;
    (parsed.properties().minimum_len() != Some(0)).then_some(parsed)
}

/// Fails on `a?+`, which would be read here as `(a?)+`.
struct NoPossessive;

impl ast::Visitor for NoPossessive {
    type Output = ();
    type Err = ();

    fn visit_pre(&mut self, node: &Ast) -> Result<(), ()> {
        match node {
            Ast::Repetition(outer) if matches!(*outer.ast, Ast::Repetition(_)) => Err(()),
            _ => Ok(()),
        }
    }

    fn finish(self) -> Result<(), ()> {
        Ok(())
    }
}
