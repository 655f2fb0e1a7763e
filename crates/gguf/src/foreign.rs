//! Telling what a file is, when it is no GGUF that we read.

/// How every GGUF file starts.
pub(crate) const MAGIC: &[u8] = b"GGUF";

/// A file that people mistake for a usable model. Each message says how to get one, and is
/// meant to follow the file's path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the variants")]
pub enum Foreign {
    #[error(
        "is a Git LFS pointer, not the file itself; run `git lfs pull` in its repository, or give \
         the model's hub name (owner/repo)"
    )]
    LfsPointer,
    #[error(
        "is a web page, not a model; download from the /resolve/ link, not /blob/, or give the \
         model's hub name (owner/repo)"
    )]
    Html,
    #[error(
        "is a zip archive or a PyTorch checkpoint; unpack it, or get the model as GGUF or \
         safetensors"
    )]
    Zip,
    #[error("is a Python pickle (a PyTorch checkpoint); get the model as GGUF or safetensors")]
    Pickle,
    #[error("is compressed; unpack it first")]
    Compressed,
    #[error("is in the old {0} format, which GGUF replaced in 2023; get the model as GGUF")]
    OldGgml(&'static str),
    #[error("is GGUF version 1, which was retired in 2023; get a newer upload of the model")]
    GgufV1,
    #[error(
        "is a big-endian GGUF; get the usual little-endian file, or convert this one with \
         llama.cpp's gguf_convert_endian.py"
    )]
    BigEndian,
    #[error(
        "is a safetensors file, which holds weights only; give the folder that has it, \
         config.json and tokenizer.json"
    )]
    Safetensors,
    #[error("is JSON, not a model; give the model's folder or its GGUF file")]
    Json,
}

/// The safetensors format's own limit on its JSON header.
const MAX_SAFETENSORS_HEADER: u64 = 100_000_000;

/// Says what a file is from its first bytes, if it is a known lookalike. A GGUF that we can read
/// gives `None`, and so does anything unrecognised.
pub fn recognize(bytes: &[u8]) -> Option<Foreign> {
    if let Some(rest) = bytes.strip_prefix(MAGIC) {
        return match rest {
            [1, 0, 0, 0, ..] => Some(Foreign::GgufV1),
            [0, 0, 0, 1..=3, ..] => Some(Foreign::BigEndian),
            _ => None,
        };
    }
    // First, because the length that starts a safetensors file can spell any short magic number.
    if let Some((length, [b'{', ..])) = bytes.split_first_chunk()
        && u64::from_le_bytes(*length) <= MAX_SAFETENSORS_HEADER
    {
        return Some(Foreign::Safetensors);
    }
    // The old magic numbers are little-endian integers, so they read backwards.
    match bytes {
        [b'l', b'm', b'g', b'g', ..] => Some(Foreign::OldGgml("GGML")),
        [b'f', b'm', b'g', b'g', ..] => Some(Foreign::OldGgml("GGMF")),
        [b't', b'j', b'g', b'g', ..] => Some(Foreign::OldGgml("GGJT")),
        [b'a', b'l', b'g', b'g', ..] => Some(Foreign::OldGgml("GGLA")),
        [b'P', b'K', 3, 4, ..] => Some(Foreign::Zip),
        [0x80, 2..=5, ..] => Some(Foreign::Pickle),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Some(Foreign::Compressed)
        }
        _ => recognize_text(bytes),
    }
}

fn recognize_text(bytes: &[u8]) -> Option<Foreign> {
    const LOOKED_AT: usize = 256;
    let start = bytes[..bytes.len().min(LOOKED_AT)].to_ascii_lowercase();
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
    let openings = [
        ("version https://git-lfs", Foreign::LfsPointer),
        ("<!", Foreign::Html),
        ("<html", Foreign::Html),
        ("<head", Foreign::Html),
        ("<?xml", Foreign::Html),
        ("{", Foreign::Json),
    ];
    let found = openings.into_iter().find(|(opening, _)| start.starts_with(opening.as_bytes()));
    found.map(|(_, foreign)| foreign)
}
