//! The largest values that a model's files may hold.

/// A `config.json` or the like, a chat template, a kernel configuration or a safetensors header.
pub(crate) const MAX_CONFIG_BYTES: u64 = 8 << 20;
/// The values in such a file's JSON. Each takes some 100 bytes once parsed, however short it was.
pub(crate) const MAX_CONFIG_VALUES: usize = 1 << 20;
/// A `tokenizer.json`.
pub(crate) const MAX_TOKENIZER_BYTES: u64 = 128 << 20;
/// The values in a `tokenizer.json`, or the merges in a GGUF file.
pub(crate) const MAX_TOKENIZER_VALUES: usize = 1 << 22;
/// Tokens, or rows of the embedding: four times the largest real vocabulary. Building a tokenizer
/// can take a kilobyte for each.
pub(crate) const MAX_TOKENS: usize = 1 << 20;
/// How many times its size a ternary tensor may become when its rows are padded to whole runs.
pub(crate) const MAX_REPACK_GROWTH: usize = 16;
