//! What the scheduler tells of its load.

/// A model's load now, and its work so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Requests that hold a slot.
    pub running: usize,
    /// Requests that wait for one.
    pub waiting: usize,
    /// At most this much memory holds the caches of running requests and remembered prefixes.
    pub cache_bytes: usize,
    /// The tokens of all prompts that got a slot.
    pub prompt_tokens: u64,
    /// Of those, the ones that a cache had already.
    pub cached_tokens: u64,
    /// The tokens of all replies.
    pub generated_tokens: u64,
    /// Each kernel's calls. A call that served several requests counts for each.
    pub kernel_calls: Vec<(String, u64)>,
}
