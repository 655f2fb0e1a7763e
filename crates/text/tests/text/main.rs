//! Tests of the public API.

mod chat;
mod gemma;
mod injection;
mod public_cases;
mod qwen35;
mod sandbox;
mod stream;
mod support;
mod tokenizer;
mod vocabulary;
