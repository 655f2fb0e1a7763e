//! A reply's text, as its tokens arrive.

use trefoil_text::{StopStrings, StreamDecoder, Tokenizer};

/// Turns tokens into pieces of text. It holds back half a character, and what may yet become a
/// stop string.
pub(crate) struct TextStream {
    decoder: StreamDecoder,
    stops: StopStrings,
    /// All the pieces so far.
    pub(super) released: String,
}

impl TextStream {
    pub(crate) fn new(stop_strings: &[String]) -> Self {
        let stops = StopStrings::new(stop_strings);
        Self { decoder: StreamDecoder::new(), stops, released: String::new() }
    }

    /// The text that this token lets out, which may be none.
    pub(crate) fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> &str {
        let piece = self.stops.push(self.decoder.push(tokenizer, id));
        self.released.push_str(piece);
        piece
    }

    /// The text that was held back. A character that the end cut in half is dropped.
    pub(super) fn finish(&mut self) -> &str {
        let piece = self.stops.finish();
        self.released.push_str(piece);
        piece
    }

    /// Whether a stop string has come.
    pub(crate) fn stopped(&self) -> bool {
        self.stops.stopped()
    }
}
