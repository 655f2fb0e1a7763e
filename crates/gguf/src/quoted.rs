//! A file's own text, made fit for an error message.

use std::fmt;

/// The most characters of a file's own text that a message repeats.
const MAX_QUOTED_CHARS: usize = 80;

/// As much of a name as [`Quoted`] needs, so that an error never copies megabytes.
pub(crate) fn shortened(name: &str) -> String {
    name.chars().take(MAX_QUOTED_CHARS + 1).collect()
}

/// Text from a file, made fit for a message: quoted, control characters escaped, and short.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(MAX_QUOTED_CHARS) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}
