//! llguidance's errors, made fit to show.

use trefoil_text::one_line;

use crate::types::Error;

pub(super) fn refused(cause: impl std::fmt::Display) -> Error {
    Error::Constraint(first_line(cause))
}

/// The line that says what is wrong, of a message that goes on to draw the grammar.
pub(super) fn first_line(cause: impl std::fmt::Display) -> String {
    let cause = cause.to_string();
    let line = match cause.lines().next().unwrap_or_default() {
        "NoExtensionBias" => "no text of this model's tokens fits it",
        first if first.ends_with("regex parse error:") => {
            let reason = cause.lines().find_map(|line| line.strip_prefix("error: "));
            &format!("{first} {}", reason.unwrap_or_default())
        }
        first => first,
    };
    one_line(line)
}
