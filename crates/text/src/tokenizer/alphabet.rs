//! How vocabularies spell bytes.

/// SentencePiece's sign for a space.
pub(super) const SPACE_SIGN: &str = "\u{2581}";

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

pub(super) fn char_of_byte(byte: u8) -> char {
    CHAR_OF_BYTE[usize::from(byte)]
}

/// Appends the bytes of a byte-level token. One that leaves the alphabet stands for itself.
pub(super) fn push_bytes(token: &str, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    for c in token.chars() {
        let Some(&Some(byte)) = BYTE_OF_CHAR.get(c as usize) else {
            bytes.truncate(start);
            return bytes.extend_from_slice(token.as_bytes());
        };
        bytes.push(byte);
    }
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
