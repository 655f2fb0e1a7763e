//! A checked, zero-copy GGUF reader and a streaming writer.
