//! Reads GGUF files and Hugging Face folders into checked, typed weights.

#![forbid(unsafe_code)]

mod config;
mod weights;

pub use config::{Config, Rope};
pub use weights::{Layer, Linear, Weight, Weights};
