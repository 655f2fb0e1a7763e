//! A reply's text and its parts, as its tokens arrive.

use std::collections::VecDeque;
use std::ops::Range;

use trefoil_text::{Message, Part, ReplyParser, StopStrings, StreamDecoder, Tokenizer};

/// Turns tokens into pieces of text. It holds back half a character, and what may yet become a
/// stop string.
///
/// The text leaves out most control tokens. The stop strings still see one that any of them names,
/// and the parser one that calls are made of.
pub(crate) struct TextStream {
    decoder: StreamDecoder,
    stops: StopStrings,
    /// The bytes that `stops` has been given.
    seen: usize,
    out: Released,
}

/// What has come out from behind the stop strings.
struct Released {
    /// The bytes that they have let pass.
    passed: usize,
    /// The control tokens that are still to pass, each with its place among those bytes.
    controls: VecDeque<(Range<usize>, u32)>,
    text: String,
    parser: Option<ReplyParser>,
    /// The parts that have not been taken yet.
    parts: Vec<Part>,
    /// All the parts so far.
    message: Message,
}

impl TextStream {
    pub(crate) fn new(stop_strings: &[String], parser: Option<ReplyParser>) -> Self {
        let out = Released {
            passed: 0,
            controls: VecDeque::new(),
            text: String::new(),
            parser,
            parts: Vec::new(),
            message: Message::assistant(""),
        };
        Self { decoder: StreamDecoder::new(), stops: StopStrings::new(stop_strings), seen: 0, out }
    }

    /// The text that this token lets out, which may be none.
    pub(crate) fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> &str {
        let mut text = self.decoder.push(tokenizer, id);
        if tokenizer.is_hidden(id) {
            text = Some(name(tokenizer, id)).filter(|it| self.stops.mentions(it)).unwrap_or("");
            self.out.controls.push_back((self.seen..self.seen + text.len(), id));
        }
        self.seen += text.len();
        self.out.add(tokenizer, self.stops.push(text))
    }

    /// The text that was held back. A character that the end cut in half is dropped.
    pub(crate) fn finish(&mut self, tokenizer: &Tokenizer) -> &str {
        let start = self.out.text.len();
        self.out.add(tokenizer, self.stops.finish());
        self.out.parse(ReplyParser::finish);
        &self.out.text[start..]
    }

    /// The stop string that has come.
    pub(crate) fn stop_string(&self) -> Option<&str> {
        self.stops.found()
    }

    /// The parts that have been completed since the last call.
    pub(super) fn take_parts(&mut self) -> Vec<Part> {
        std::mem::take(&mut self.out.parts)
    }

    /// All the text and, if there was a parser, the message that its parts make.
    pub(crate) fn into_reply(self) -> (String, Option<Message>) {
        (self.out.text, self.out.parser.map(|_| self.out.message))
    }
}

fn name(tokenizer: &Tokenizer, id: u32) -> &str {
    str::from_utf8(tokenizer.token_bytes(id)).unwrap_or_default()
}

impl Released {
    /// Takes what the stop strings let pass, and returns it without the names of control tokens.
    fn add(&mut self, tokenizer: &Tokenizer, mut piece: &str) -> &str {
        let start = self.text.len();
        let end = self.passed + piece.len();
        while let Some((place, id)) =
            self.controls.front().filter(|(it, _)| it.start <= end).cloned()
        {
            let [name_start, name_end] =
                [place.start, place.end].map(|at| at.clamp(self.passed, end) - self.passed);
            self.add_text(&piece[..name_start]);
            piece = &piece[name_end..];
            self.passed += name_end;
            if place.end > end {
                break;
            }
            self.controls.pop_front();
            self.parse(|parser| parser.push_control(name(tokenizer, id)));
        }
        self.add_text(piece);
        self.passed = end;
        &self.text[start..]
    }

    fn add_text(&mut self, text: &str) {
        self.text.push_str(text);
        self.parse(|parser| parser.push(text));
    }

    fn parse(&mut self, step: impl FnOnce(&mut ReplyParser) -> Vec<Part>) {
        for part in self.parser.as_mut().map(step).unwrap_or_default() {
            self.message.add(&part);
            self.parts.push(part);
        }
    }
}
