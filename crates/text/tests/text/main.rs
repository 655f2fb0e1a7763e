//! Tests of the public API.

mod chat;
mod gemma;
mod gemma4;
mod injection;
mod pre_tokenizers;
mod public_cases;
mod qwen35;
mod sandbox;
mod stream;
mod support;
mod thinking;
mod tokenizer;
mod tools;
mod vocabulary;
