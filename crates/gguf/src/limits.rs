//! What a header may claim. Each limit is far above any real model, and is checked before
//! anything is allocated for the claim.

/// Metadata keys in a file.
pub(crate) const MAX_KEYS: u64 = 65_536;
/// Tensors in a model, over all its parts.
pub const MAX_TENSORS: u64 = 65_536;
/// Bytes in a string.
pub(crate) const MAX_STRING_BYTES: u64 = 64 << 20;
/// Items in an array.
pub(crate) const MAX_ARRAY_ITEMS: u64 = 1 << 24;
/// Dimensions of a tensor.
pub(crate) const MAX_RANK: u64 = 4;
