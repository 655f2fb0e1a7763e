//! Keeping a model's text from steering the terminal.

use std::borrow::Cow;

/// Spells out control characters, as `\u{1b}` or `\r`, and those that reorder the text after them.
/// Newline and tab are kept.
///
/// Each character is treated alone, so a stream may be escaped piece by piece.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

fn steers(c: char) -> bool {
    match c {
        '\n' | '\t' => false,
        // Unicode's bidirectional embeddings, overrides and isolates.
        '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => true,
        _ => c.is_control(),
    }
}
