//! Where an editor wants a completion to end: at the end of its block, or of a line once it is late.

use std::time::{Duration, Instant};

#[derive(Clone)]
pub(crate) struct Cutoff {
    /// A line that is indented by less is not part of the completion.
    indent: usize,
    /// The time from the first text, after which no new line is begun.
    patience: Option<Duration>,
    first_text: Option<Instant>,
    /// The whitespace of a line that has nothing else yet.
    margin: Option<String>,
    pub(super) is_reached: bool,
}

impl Cutoff {
    pub(crate) fn new(indent: usize, patience: Option<Duration>) -> Self {
        Self { indent, patience, first_text: None, margin: None, is_reached: false }
    }

    /// The text that is now known to come before the end.
    pub(super) fn push(&mut self, piece: &str) -> String {
        let elapsed = self.first_text.get_or_insert_with(Instant::now).elapsed();
        let mut text = String::new();
        for c in piece.chars() {
            match &mut self.margin {
                _ if self.is_reached => break,
                Some(margin) if c == ' ' || c == '\t' => margin.push(c),
                Some(margin) if margin.len() < self.indent && !c.is_whitespace() => {
                    self.is_reached = true;
                }
                _ => {
                    text.extend(self.margin.take());
                    text.push(c);
                    self.margin = (c == '\n').then(String::new);
                    self.is_reached = c == '\n' && self.patience.is_some_and(|it| elapsed >= it);
                }
            }
        }
        text
    }

    /// What was held back.
    pub(super) fn finish(&mut self) -> String {
        self.margin.take().filter(|_| !self.is_reached).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(mut cutoff: Cutoff, text: &str) -> String {
        let pushed: String = text.chars().map(|c| cutoff.push(&c.to_string())).collect();
        pushed + &cutoff.finish()
    }

    #[test]
    fn a_completion_ends_with_its_block_or_when_it_is_late() {
        let code = "a\n    b\n\n\t\t\t\tc\n  d\n  ";
        assert_eq!(cut(Cutoff::new(4, None), code), "a\n    b\n\n\t\t\t\tc\n");
        assert_eq!(cut(Cutoff::new(2, None), code), code);
        assert_eq!(cut(Cutoff::new(0, Some(Duration::ZERO)), code), "a\n");
    }
}
