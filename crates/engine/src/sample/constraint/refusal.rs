//! llguidance's errors, made fit to show.

use trefoil_text::one_line;

use crate::types::Error;

/// Keeps the line that says what is wrong, of a message that goes on to draw the grammar.
pub(super) fn refused(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    let line = match cause.lines().next().unwrap_or_default() {
        "NoExtensionBias" => "no text of this model's tokens fits it",
        first if first.ends_with("regex parse error:") => {
            let reason = cause.lines().find_map(|line| line.strip_prefix("error: "));
            &format!("{first} {}", reason.unwrap_or_default())
        }
        first => first,
    };
    Error::Constraint(one_line(line))
}
