//! Decoding one token at a time.

use crate::Tokenizer;

/// Turns a stream of ids into text, holding back a character until its last byte arrives.
///
/// Every space is kept, the first token's too, because the text continues a prompt.
/// Control tokens give no text. Bytes that can never be UTF-8 give U+FFFD.
#[derive(Clone, Debug, Default)]
pub struct StreamDecoder {
    unfinished: Vec<u8>,
    text: String,
}

impl StreamDecoder {
    /// A decoder that holds nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the next token, and returns the characters that it completes.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> &str {
        self.text.clear();
        if !tokenizer.is_special(id) {
            self.unfinished.extend_from_slice(tokenizer.token_bytes(id));
        }
        let mut decided = 0;
        for chunk in self.unfinished.utf8_chunks() {
            self.text.push_str(chunk.valid());
            decided += chunk.valid().len();
            let awaits_more = str::from_utf8(chunk.invalid())
                .is_err_and(|error| error.error_len().is_none())
                && decided + chunk.invalid().len() == self.unfinished.len();
            if !chunk.invalid().is_empty() && !awaits_more {
                self.text.push(char::REPLACEMENT_CHARACTER);
                decided += chunk.invalid().len();
            }
        }
        self.unfinished.drain(..decided);
        &self.text
    }

    /// Ends the stream: U+FFFD if it stopped inside a character, and otherwise nothing.
    pub fn finish(&mut self) -> &'static str {
        if self.unfinished.is_empty() {
            return "";
        }
        self.unfinished.clear();
        "\u{FFFD}"
    }
}
