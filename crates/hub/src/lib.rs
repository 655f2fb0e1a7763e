//! Resolves and downloads Hugging Face model names.
