//! Splitting a reply into its thought, its answer and its calls, as the text arrives.

use std::sync::Arc;

use crate::tools::{Cursor, Fault};
use crate::{CallForm, Said, Thinking, ThoughtSplitter, Tool, ToolCall};

/// Every call ends with one of these, so other text cannot complete one.
const CLOSERS: [char; 3] = ['>', '}', ']'];

/// A piece of a reply, without the tags that marked it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Part {
    /// More of what the model thinks before it answers.
    Thought(String),
    /// More of the answer. A call that is cut short, malformed or of no known tool stays in here.
    Answer(String),
    /// A whole call of a tool.
    Call(ToolCall),
}

/// Splits a reply. The result does not depend on where the text was cut into pieces.
#[derive(Clone, Debug)]
pub struct ReplyParser {
    thoughts: ThoughtSplitter,
    form: CallForm,
    /// Without any, nothing is a call.
    tools: Arc<[Tool]>,
    /// Text of the answer whose meaning depends on what follows.
    held: String,
    /// The held text starts with a call that was not complete.
    in_call: bool,
    /// A call has just ended, and the whitespace after it belongs to it.
    after_call: bool,
    /// There has been no text since the start, or since the last call.
    at_start: bool,
}

impl ReplyParser {
    /// A parser for a reply that starts so, and may call these tools.
    pub fn new(thinking: Thinking, form: CallForm, tools: Arc<[Tool]>) -> Self {
        Self {
            thoughts: ThoughtSplitter::new(thinking),
            form,
            tools,
            held: String::new(),
            in_call: false,
            after_call: false,
            at_start: true,
        }
    }

    /// Adds text, and returns the parts that no later text can change.
    pub fn push(&mut self, piece: &str) -> Vec<Part> {
        let said = self.thoughts.push(piece);
        self.read(said)
    }

    /// Adds a control token that the reply's text leaves out. It counts if calls are made of it.
    pub fn push_control(&mut self, name: &str) -> Vec<Part> {
        if !self.tools.is_empty() && self.form.has_tag(name) { self.push(name) } else { Vec::new() }
    }

    /// What was held back.
    pub fn finish(&mut self) -> Vec<Part> {
        let said = self.thoughts.finish();
        let mut parts = self.read(said);
        while self.read_call(true, &mut parts) {}
        self.release(self.held.len(), &mut parts);
        parts
    }

    fn read(&mut self, pieces: impl IntoIterator<Item = Said>) -> Vec<Part> {
        let mut parts = Vec::new();
        for said in pieces {
            match said {
                Said::Thought(text) => parts.push(Part::Thought(text)),
                Said::Answer(text) if self.tools.is_empty() => parts.push(Part::Answer(text)),
                Said::Answer(text) => {
                    self.held.push_str(&text);
                    if !self.in_call || text.contains(CLOSERS) {
                        while self.read_call(false, &mut parts) {}
                    }
                }
            }
        }
        parts
    }

    fn release(&mut self, len: usize, parts: &mut Vec<Part>) {
        if len > 0 {
            parts.push(Part::Answer(self.held.drain(..len).collect()));
            self.at_start = false;
        }
    }

    /// Where in the held text the next call may begin, and whether all of its opening is there.
    fn next_opening(&self) -> (usize, bool) {
        let first = self.held.len() - self.held.trim_start().len();
        let opening = self.held.char_indices().find_map(|(at, _)| {
            let rest = &self.held[at..];
            let bare = self.form.bare_opening().filter(|_| self.at_start && at == first);
            let mut tags = self.form.openings().iter().copied().chain(bare);
            let tag = tags.find(|tag| rest.starts_with(tag) || tag.starts_with(rest))?;
            Some((at, rest.len() >= tag.len()))
        });
        opening.unwrap_or((self.held.len(), false))
    }

    /// Releases the text before the next call, and then tries that. Says whether to go on.
    fn read_call(&mut self, is_last: bool, parts: &mut Vec<Part>) -> bool {
        if self.after_call {
            self.held.drain(..self.held.len() - self.held.trim_start().len());
            self.after_call = self.held.is_empty();
        }
        let (start, has_opening) = self.next_opening();
        self.release(self.held[..start].trim_end().len(), parts);
        self.in_call = false;
        if !has_opening {
            return false;
        }
        let call = self.held.trim_start();
        let mut cursor = Cursor { rest: call, is_last };
        match self.form.read(&mut cursor, &self.tools) {
            Ok(calls) => {
                self.held.drain(..self.held.len() - cursor.rest.len());
                parts.extend(calls.into_iter().map(Part::Call));
                self.after_call = true;
                self.at_start = true;
            }
            Err(Fault::Cut) if !is_last => self.in_call = true,
            // Every opening starts with an ASCII character.
            Err(_) => self.release(self.held.len() - call.len() + 1, parts),
        }
        !self.in_call
    }
}
