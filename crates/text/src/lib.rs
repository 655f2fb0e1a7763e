//! Tokenizers, chat templates and streaming text for Trefoil.
