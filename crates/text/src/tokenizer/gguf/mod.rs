//! The tokenizer as GGUF stores it, which the `tokenizers` crate can neither read nor write.

mod export;
mod names;
mod vocabulary;
mod word_piece;

pub use self::vocabulary::Vocabulary;
