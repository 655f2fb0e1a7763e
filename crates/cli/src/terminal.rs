//! All that is printed. Results go to stdout, and everything else to stderr.
//!
//! A model's text and a file's metadata could steer a terminal, so control characters are spelled
//! out there. A pipe gets them exactly.

use std::borrow::Cow;
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Error, Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;
use trefoil_text::escape_controls;

use crate::error::Ending;

/// Writes to stdout at once.
pub(crate) fn print(text: &str) -> Result<()> {
    write(io::stdout().lock(), text).map_err(output_failure)
}

/// What a failed write to stdout means.
pub(crate) fn output_failure(cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::BrokenPipe => Ending::OutputClosed.into(),
        _ => anyhow!("standard output cannot be written: {cause}"),
    }
}

/// Writes a line to stdout.
pub(crate) fn print_line(line: impl AsRef<str>) -> Result<()> {
    print(&format!("{}\n", line.as_ref()))
}

/// Writes a value to stdout, on one line.
pub(crate) fn print_json(value: &Value) -> Result<()> {
    let mut line = String::new();
    for character in value.to_string().chars() {
        // JSON leaves DEL and the C1 controls bare, and they can only be inside strings.
        match character.is_control() {
            true => line += &format!("\\u{:04x}", u32::from(character)),
            false => line.push(character),
        }
    }
    print_line(line)
}

/// Writes to stderr at once. If even that fails, there is nobody to tell.
fn print_aside(text: &str) {
    let _ = write(io::stderr().lock(), text);
}

/// The same, but dimmed on a terminal.
pub(crate) fn print_dimmed(text: &str) {
    let mut stream = io::stderr().lock();
    match stream.is_terminal() && crate::environment::allows_style() {
        true => _ = write!(stream, "\x1b[2m{}\x1b[22m", escape_controls(text)),
        false => print_aside(text),
    }
}

/// Writes a line to stderr.
pub(crate) fn note(line: impl AsRef<str>) {
    print_aside(&format!("{}\n", line.as_ref()));
}

fn write(mut stream: impl Write + IsTerminal, text: &str) -> io::Result<()> {
    let text = if stream.is_terminal() { escape_controls(text) } else { Cow::Borrowed(text) };
    stream.write_all(text.as_bytes())?;
    stream.flush()
}

/// A bar on stderr, if that is a terminal, followed by `counts` in indicatif's template language.
/// It disappears when dropped.
pub(crate) fn progress_bar(label: &str, total: u64, counts: &str) -> ProgressBar {
    // A bar as wide as the screen would wrap when Ctrl-C is echoed, and then not be cleared.
    let style = ProgressStyle::with_template(&format!("{{prefix}} {{bar:30}} {counts}"));
    ProgressBar::new(total)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(escape_controls(label).into_owned())
        .with_finish(ProgressFinish::AndClear)
}

/// A bar over the bytes of a file, with a message. A pipe has no size, and so no time left.
pub(crate) fn file_progress_bar(label: &str, size: Option<u64>) -> ProgressBar {
    let counts = if size.is_some() { "{msg}, {eta} left" } else { "{msg}" };
    progress_bar(label, size.unwrap_or(u64::MAX), counts)
}

/// `1 token`, `2 tokens`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A size in decimal megabytes.
pub(crate) fn megabytes(bytes: usize) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}
