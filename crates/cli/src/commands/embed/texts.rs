//! The texts to embed, read a few at a time.

use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressDrawTarget};
use serde_json::Value;
use trefoil_files::Lines;

use crate::input;
use crate::terminal::file_progress_bar;

/// Tokenizing takes about a hundred times a text's size in memory.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum InputFormat {
    /// The text itself
    Text,
    /// A JSON string, or an object with "text" and any "id"
    Jsonl,
}

pub(super) struct Text {
    pub(super) line: usize,
    pub(super) id: Option<Value>,
    pub(super) text: String,
}

pub(super) struct Texts {
    lines: Lines,
    format: InputFormat,
    /// The file's size, unless it is a pipe.
    size: Option<u64>,
    bytes_read: u64,
    last_line: usize,
}

pub(super) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

impl Texts {
    pub(super) fn open(path: &Path, format: Option<InputFormat>) -> Result<Self> {
        let is_json = has_extension(path, "jsonl") || has_extension(path, "ndjson");
        Ok(Self {
            lines: Lines::open(path, MAX_LINE_BYTES)?,
            format: format.unwrap_or(if is_json { InputFormat::Jsonl } else { InputFormat::Text }),
            size: input::size(path),
            bytes_read: 0,
            last_line: 0,
        })
    }

    pub(super) fn name(&self) -> String {
        self.lines.name().display().to_string()
    }

    /// As UTF-8, with one byte for a line's end.
    pub(super) fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// The line of the latest text.
    pub(super) fn last_line(&self) -> usize {
        self.last_line
    }

    /// A bar to set to [`Self::bytes_read`], with a message.
    pub(super) fn progress_bar(&self, is_hidden: bool) -> ProgressBar {
        let bar = file_progress_bar("Embedding", self.size);
        if is_hidden {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        bar
    }

    /// The next `most` texts. Unless it `waits`, a pipe that falls silent gives fewer: its writer
    /// may be waiting for their vectors.
    pub(super) fn take(&mut self, most: usize, waits: bool) -> Result<Vec<Text>> {
        let waits = waits || self.size.is_some();
        let mut texts = Vec::new();
        while texts.len() < most
            && (waits || texts.is_empty() || self.lines.has_more_at_hand())
            && let Some((line, content)) = self.lines.next_line()?
        {
            self.bytes_read += content.len() as u64 + 1;
            if content.trim().is_empty() {
                continue;
            }
            let (id, text) = match self.format {
                InputFormat::Text => (None, content),
                InputFormat::Jsonl => {
                    record(&content).with_context(|| format!("{}: line {line}", self.name()))?
                }
            };
            self.last_line = line;
            texts.push(Text { line, id, text });
        }
        Ok(texts)
    }
}

/// A line's id, if it has one, and its text.
fn record(line: &str) -> Result<(Option<Value>, String)> {
    let (id, text) = match serde_json::from_str(line).context("is not one whole JSON value")? {
        Value::Object(mut fields) => (fields.remove("id"), fields.remove("text")),
        other => (None, Some(other)),
    };
    match text {
        Some(Value::String(text)) => Ok((id, text)),
        _ => bail!("must be a string, or an object whose \"text\" is one"),
    }
}
