//! Decoding one token at a time.

use encoding_rs::{Decoder, UTF_8};

use crate::tokenizer::Tokenizer;

/// Turns a stream of ids into text, holding back a character until its last byte arrives.
///
/// Every space is kept, the first token's too, because the text continues a prompt.
/// Control tokens give no text, but for those that give a reply its parts. Bytes that can never be
/// UTF-8 give U+FFFD.
#[derive(Debug)]
pub struct StreamDecoder {
    utf8: Decoder,
    text: String,
}

impl StreamDecoder {
    /// A decoder that holds nothing.
    pub fn new() -> Self {
        Self { utf8: UTF_8.new_decoder_without_bom_handling(), text: String::new() }
    }

    /// Takes the next token, and returns the characters that it completes.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> &str {
        let bytes = if tokenizer.is_hidden(id) { &[] } else { tokenizer.token_bytes(id) };
        self.decode(bytes, false);
        &self.text
    }

    /// Ends the stream: U+FFFD if it stopped inside a character, and otherwise nothing.
    pub fn finish(&mut self) -> &str {
        self.decode(&[], true);
        // A decoder that has seen the end panics if it is used again.
        self.utf8 = UTF_8.new_decoder_without_bom_handling();
        &self.text
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) {
        let worst_case = self.utf8.max_utf8_buffer_length(bytes.len());
        self.text.clear();
        self.text.reserve(worst_case.expect("a token is far shorter than the address space"));
        // With that much room, it takes all the bytes.
        let _ = self.utf8.decode_to_string(bytes, &mut self.text, is_last);
    }
}

impl Default for StreamDecoder {
    fn default() -> Self {
        Self::new()
    }
}
