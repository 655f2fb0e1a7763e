//! A reply on its way to the user.

use std::io::{self, IsTerminal};

use anyhow::Result;
use indicatif::ProgressBar;
use trefoil::{Canceller, Event, Request};
use trefoil_text::{Said, Style, Thinking, ThoughtSplitter};

use super::opening::Opening;
use crate::flags::Format;
use crate::terminal::{note, print, print_dimmed, progress_bar};

/// A prompt gets a progress bar if at least this many of its tokens must be computed.
const LONG_PROMPT_TOKENS: usize = 200;

/// Shows a reply's events as they come, and cancels the reply if nobody is reading.
pub(crate) struct ReplyView {
    format: Format,
    canceller: Canceller,
    opening: Opening,
    bar: Option<ProgressBar>,
    splitter: ThoughtSplitter,
    /// Whether a thought is being shown on stderr.
    in_thought: bool,
    /// What has been shown so far.
    text: String,
    printed: Result<()>,
}

impl ReplyView {
    pub(crate) fn new(format: Format, request: &Request, opening: Opening) -> Self {
        let canceller = request.canceller.clone();
        let splitter = ThoughtSplitter::new(opening.thinking);
        Self {
            format,
            canceller,
            opening,
            splitter,
            in_thought: false,
            bar: None,
            text: String::new(),
            printed: Ok(()),
        }
    }

    pub(crate) fn show(&mut self, event: Event) {
        match event {
            Event::Prefill { done, total } if done == total => self.bar = None,
            Event::Prefill { done, total } => {
                if self.bar.is_none() && total - done >= LONG_PROMPT_TOKENS {
                    let counts = "{pos}/{len} tokens";
                    self.bar = Some(progress_bar("Reading the prompt", total as u64, counts));
                }
                if let Some(bar) = &self.bar {
                    bar.set_position(done as u64);
                }
            }
            Event::Text(piece) if self.format == Format::Human && self.printed.is_ok() => {
                self.printed = self.print_piece(&piece);
                if self.printed.is_err() {
                    self.canceller.cancel();
                }
            }
            _ => {}
        }
    }

    fn print_piece(&mut self, piece: &str) -> Result<()> {
        if self.opening.hides_thought {
            return self.splitter.push(piece).into_iter().try_for_each(|it| self.print_said(it));
        }
        if let (Thinking::Begun(style), "") = (self.opening.thinking, &*self.text) {
            note(style.tags()[0]);
        }
        self.text.push_str(piece);
        print(piece)
    }

    /// Stdout gets the answer, and stderr the thought.
    fn print_said(&mut self, said: Said) -> Result<()> {
        let is_thought = matches!(said, Said::Thought(_));
        if is_thought != std::mem::replace(&mut self.in_thought, is_thought) {
            let [open, close] = Style::Think.tags();
            print_dimmed(&if is_thought { format!("{open}\n") } else { format!("\n{close}\n") });
        }
        let (Said::Thought(piece) | Said::Answer(piece)) = said;
        self.text.push_str(&piece);
        if !is_thought {
            return print(&piece);
        }
        print_dimmed(&piece);
        Ok(())
    }

    /// Ends the reply's last line. With `keep_exact`, a pipe gets the reply and no more.
    pub(crate) fn close(mut self, keep_exact: bool) -> Result<()> {
        std::mem::replace(&mut self.printed, Ok(()))?;
        self.splitter.finish().map_or(Ok(()), |held| self.print_said(held))?;
        let mid_line = !self.text.is_empty() && !self.text.ends_with('\n');
        match (mid_line, keep_exact && !io::stdout().is_terminal()) {
            (false, _) => {}
            (true, false) => print("\n")?,
            // The line end goes to stderr, so that the summary starts a new line under `2>&1`.
            (true, true) => note(""),
        }
        Ok(())
    }
}
