//! Telling a reply's thought from its answer, as the text arrives.

use super::{Style, Thinking};

/// What ends the header of a Harmony message.
const MESSAGE: &str = "<|message|>";
/// How a header may begin. A reply's first lacks `<|start|>assistant`, which the prompt has.
const HEADER_STARTS: [&str; 3] = ["<|channel|>", "<|start|>", "to="];

/// A piece of a reply, without the tags and the whitespace around them. It is never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Said {
    /// Of the thought.
    Thought(String),
    /// Of the answer.
    Answer(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Before the opening tag, or between Harmony's messages.
    Start(Style),
    Thought(Style),
    /// In a Harmony message for the user that is not the last.
    Commentary,
    /// All the rest is answer.
    Answer,
}

/// Splits a reply. The result does not depend on where the text was cut into pieces.
#[derive(Clone, Debug)]
pub struct ThoughtSplitter {
    state: State,
    /// Text whose meaning depends on what follows.
    held: String,
    /// A tag has just ended, and the whitespace after it belongs to it.
    after_tag: bool,
    /// After either, a later message of the same kind starts a new line.
    has_thought: bool,
    has_answered: bool,
}

impl ThoughtSplitter {
    /// A splitter for a reply that starts so.
    pub fn new(thinking: Thinking) -> Self {
        let state = match thinking {
            Thinking::Never => State::Answer,
            Thinking::Possible(style) => State::Start(style),
            Thinking::Begun(style) => State::Thought(style),
        };
        let after_tag = matches!(state, State::Thought(_));
        Self { state, held: String::new(), after_tag, has_thought: false, has_answered: false }
    }

    /// Adds text, and returns the pieces that no later text can change.
    pub fn push(&mut self, piece: &str) -> Vec<Said> {
        self.held.push_str(piece);
        let mut said = Vec::new();
        loop {
            if self.after_tag {
                self.held.drain(..self.held.len() - self.held.trim_start().len());
                self.after_tag = self.held.is_empty();
            }
            let state = self.state;
            match state {
                State::Start(Style::Harmony) => self.read_header(&mut said),
                State::Start(style) => self.read_opening_tag(style),
                State::Thought(style) => self.read_body(style, &mut said),
                State::Commentary => self.read_body(Style::Harmony, &mut said),
                State::Answer => said.extend(self.release(self.held.len())),
            }
            if self.state == state {
                return said;
            }
        }
    }

    /// What was held back. A header that the end cut short says nothing.
    pub fn finish(&mut self) -> Option<Said> {
        let is_header = self.state == State::Start(Style::Harmony)
            && HEADER_STARTS.iter().any(|start| self.held.trim_start().starts_with(start));
        self.release(self.held.len()).filter(|_| !is_header)
    }

    fn release(&mut self, len: usize) -> Option<Said> {
        let text: String = self.held.drain(..len).collect();
        (!text.is_empty()).then(|| self.say(text))
    }

    fn say(&mut self, text: String) -> Said {
        if self.is_thinking() {
            self.has_thought = true;
            Said::Thought(text)
        } else {
            self.has_answered = true;
            Said::Answer(text)
        }
    }

    fn is_thinking(&self) -> bool {
        matches!(self.state, State::Thought(_))
    }

    fn skip_tag(&mut self, end: usize, next: State) {
        self.held.drain(..end);
        self.state = next;
        self.after_tag = true;
    }

    fn read_opening_tag(&mut self, style: Style) {
        let [open, _] = style.tags();
        let text = self.held.trim_start();
        if let Some(rest) = text.strip_prefix(open) {
            self.skip_tag(self.held.len() - rest.len(), State::Thought(style));
        } else if !open.starts_with(text) {
            self.state = State::Answer;
        }
    }

    fn read_header(&mut self, said: &mut Vec<Said>) {
        let text = self.held.trim_start();
        if !HEADER_STARTS.iter().any(|start| text.starts_with(start) || start.starts_with(text)) {
            self.state = State::Answer;
            return;
        }
        let Some((header, body)) = text.split_once(MESSAGE) else { return };
        let end = self.held.len() - body.len();
        if header.contains("to=") {
            // A call of a tool stays whole, since only its header names the tool.
            self.state = State::Answer;
        } else if header.contains("<|channel|>analysis") {
            self.skip_tag(end, State::Thought(Style::Harmony));
        } else if header.contains("<|channel|>final") {
            self.skip_tag(end, State::Answer);
        } else {
            self.skip_tag(end, State::Commentary);
        }
        let continues = if self.is_thinking() { self.has_thought } else { self.has_answered };
        if continues {
            said.push(self.say("\n".to_owned()));
        }
    }

    /// Holds back whitespace that may precede the closing tag, and an ending that may become it.
    fn read_body(&mut self, style: Style, said: &mut Vec<Said>) {
        let [_, close] = style.tags();
        let found = self.held.find(close);
        let begun = (1..close.len()).rev().find(|&len| self.held.ends_with(&close[..len]));
        let start = found.unwrap_or(self.held.len() - begun.unwrap_or(0));
        let len = self.held[..start].trim_end().len();
        said.extend(self.release(len));
        if found.is_some() {
            let next = if style == Style::Harmony { State::Start(style) } else { State::Answer };
            self.skip_tag(start - len + close.len(), next);
        }
    }
}
