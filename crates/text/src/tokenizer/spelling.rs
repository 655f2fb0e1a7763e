//! How vocabularies spell bytes.
//!
//! The `tokenizers` crate decodes only to whole strings. Streaming and grammars need the bytes of
//! each token, which may be part of a character.

/// SentencePiece's sign for a space, U+2581.
pub(super) const SPACE_SIGN: &str = "▁";
/// WordPiece's mark on a token that continues a word.
pub(super) const CONTINUATION: &str = "##";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    /// One character for each byte: `Ġthe`.
    ByteLevel,
    /// The text itself, with a sign for spaces: `▁the`.
    SentencePiece,
    /// The text itself, with a mark on all but the start of a word: `the`, `##ir`.
    WordPiece,
}

impl Spelling {
    /// Appends the bytes that `spelled` stands for.
    pub(super) fn push_bytes(self, spelled: &str, bytes: &mut Vec<u8>) {
        match self {
            Self::ByteLevel => {
                let start = bytes.len();
                for c in spelled.chars() {
                    let Some(&Some(byte)) = BYTE_OF_CHAR.get(c as usize) else {
                        // A token with a character from outside the alphabet stands for itself.
                        bytes.truncate(start);
                        return bytes.extend(spelled.as_bytes());
                    };
                    bytes.push(byte);
                }
            }
            Self::SentencePiece => {
                for c in spelled.chars() {
                    match c {
                        '▁' => bytes.push(b' '),
                        _ if c.is_ascii() => bytes.push(c as u8),
                        _ => bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
                    }
                }
            }
            Self::WordPiece => match spelled.strip_prefix(CONTINUATION) {
                Some(rest) => bytes.extend(rest.as_bytes()),
                None => bytes.extend(b" ".iter().chain(spelled.as_bytes())),
            },
        }
    }
}

/// Byte-level BPE spells a visible Latin-1 byte as itself, and the others in order from U+0100.
const CHAR_OF_BYTE: [char; 256] = {
    let mut chars = ['\0'; 256];
    let mut spare = 0x100;
    let mut byte = 0;
    while byte < 256 {
        if matches!(byte, 0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) {
            chars[byte] = byte as u8 as char;
        } else {
            chars[byte] = char::from_u32(spare).unwrap();
            spare += 1;
        }
        byte += 1;
    }
    chars
};

const BYTE_OF_CHAR: [Option<u8>; 512] = {
    let mut bytes = [None; 512];
    let mut byte = 0;
    while byte < 256 {
        bytes[CHAR_OF_BYTE[byte] as usize] = Some(byte as u8);
        byte += 1;
    }
    bytes
};

pub(super) fn spell_bytes(text: &str) -> String {
    let mut spelled = String::with_capacity(2 * text.len());
    spelled.extend(text.bytes().map(|byte| CHAR_OF_BYTE[usize::from(byte)]));
    spelled
}

/// SentencePiece's token for a byte, such as `<0x0A>`.
pub(super) fn fallback_token(byte: u8) -> String {
    format!("<0x{byte:02X}>")
}

pub(super) fn fallback_byte(token: &str) -> Option<u8> {
    let digits = token.strip_prefix("<0x")?.strip_suffix('>')?;
    let byte = u8::from_str_radix(digits, 16).ok()?;
    (fallback_token(byte) == token).then_some(byte)
}
