//! The largest values that a model's files may hold.

/// A count of layers, heads, tokens or positions, or a width.
pub(crate) const MAX_DIMENSION: usize = 1 << 24;
/// The values in an attention head.
pub(crate) const MAX_HEAD_SIZE: usize = 4096;
/// A `config.json` or the like, a chat template, a kernel configuration or a safetensors header.
/// Parsed, JSON can take some 50 times its size.
pub(crate) const MAX_CONFIG_BYTES: u64 = 8 << 20;
/// A `tokenizer.json`.
pub(crate) const MAX_TOKENIZER_BYTES: u64 = 128 << 20;
/// How many times its size a ternary tensor may become when its rows are padded to whole runs.
pub(crate) const MAX_REPACK_GROWTH: usize = 16;
