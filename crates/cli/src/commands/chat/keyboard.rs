//! The user's lines: edited on a terminal, or read from a pipe as they come.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result, ensure};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use trefoil_files::{clean_text, decode_text};

use crate::input::MAX_INPUT_BYTES;
use crate::process::interrupt;
use crate::terminal::note;

const PROMPT: &str = "> ";
const BLOCK_PROMPT: &str = ". ";
const QUOTES: &str = "\"\"\"";
/// The history lives in memory only: what people tell a model is private.
const MAX_HISTORY_LINES: usize = 1000;

pub(super) enum Typed {
    /// A message or a command. Pasted on a terminal, it may have line ends.
    Line(String),
    /// A message that was between triple quotes.
    Block(String),
}

pub(super) enum Keyboard {
    Terminal(Box<DefaultEditor>),
    Pipe { lines_read: usize },
}

impl Keyboard {
    pub(super) fn new() -> Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Pipe { lines_read: 0 });
        }
        // Editing stays on the terminal even when the replies go to a file.
        let behavior =
            if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder().behavior(behavior).auto_add_history(true);
        let config = config.max_history_size(MAX_HISTORY_LINES)?.build();
        Ok(Self::Terminal(Box::new(DefaultEditor::with_config(config)?)))
    }

    pub(super) fn is_interactive(&self) -> bool {
        matches!(self, Self::Terminal(_))
    }

    /// `None` when there is no more.
    pub(super) fn read(&mut self) -> Result<Option<Typed>> {
        let Some(line) = self.read_line(PROMPT)? else { return Ok(None) };
        // In a script, a line with more on it than the quotes is a message as it stands.
        let opened =
            line.strip_prefix(QUOTES).filter(|rest| rest.is_empty() || self.is_interactive());
        let Some(mut block) = opened.map(str::to_owned) else { return Ok(Some(Typed::Line(line))) };
        // Quotes on a line of their own are closed only so, which lets code keep its own.
        let closing = if block.is_empty() { format!("\n{QUOTES}") } else { QUOTES.to_owned() };
        while !block.trim_end().ends_with(&closing) {
            let Some(line) = self.read_line(BLOCK_PROMPT)? else {
                ensure!(
                    self.is_interactive(),
                    "a message that starts with {QUOTES} was never closed"
                );
                note("The message was not sent.");
                return Ok(Some(Typed::Block(String::new())));
            };
            block = block + "\n" + &line;
            ensure!(
                block.len() as u64 <= MAX_INPUT_BYTES,
                "a message is over the limit of {MAX_INPUT_BYTES} bytes"
            );
        }
        let message = block.trim_end().strip_suffix(&closing).unwrap_or(&block);
        Ok(Some(Typed::Block(message.trim_matches('\n').to_owned())))
    }

    /// The next line, without its end.
    fn read_line(&mut self, prompt: &str) -> Result<Option<String>> {
        match self {
            Self::Terminal(editor) => edit_line(editor, prompt),
            Self::Pipe { lines_read } => {
                *lines_read += 1;
                read_piped_line().with_context(|| format!("standard input, line {lines_read}"))
            }
        }
    }
}

fn edit_line(editor: &mut DefaultEditor, prompt: &str) -> Result<Option<String>> {
    let mut was_interrupted = false;
    loop {
        match editor.readline(prompt) {
            Ok(line) => return Ok(Some(line)),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(ReadlineError::Interrupted) if was_interrupted => interrupt::exit(),
            Err(ReadlineError::Interrupted) => {
                was_interrupted = true;
                note("To leave, press Ctrl-D, or Ctrl-C again.");
            }
            // Leaving over a stray byte would lose the conversation.
            Err(ReadlineError::Io(cause)) if cause.kind() == io::ErrorKind::InvalidData => {
                note("error: the terminal sent bytes that are not UTF-8; type the line again");
            }
            Err(cause) => return Err(cause).context("the terminal cannot be read"),
        }
    }
}

fn read_piped_line() -> Result<Option<String>> {
    let mut line = Vec::new();
    let length = io::stdin().lock().take(MAX_INPUT_BYTES + 1).read_until(b'\n', &mut line)?;
    ensure!(length as u64 <= MAX_INPUT_BYTES, "is over the limit of {MAX_INPUT_BYTES} bytes");
    // Lines are cut at a byte, and only the first has the mark, so later ones would be misread.
    ensure!(!matches!(line[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]), "is UTF-16; pipe UTF-8");
    Ok(Some(clean_text(&decode_text(&line)?)).filter(|_| length > 0))
}
