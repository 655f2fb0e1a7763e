//! Measures of a model's quality and speed, by the methods of llama.cpp, so that figures compare.

mod bench;
mod perplexity;

pub use self::bench::{Bench, CriticalPath, Speed};
pub use self::perplexity::{Perplexity, perplexity};
