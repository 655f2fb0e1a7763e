//! The GGUF keys about tokens that both the loader and the converter know.

/// Where stop tokens other than EOS go.
pub const MORE_STOPS: [&str; 2] = ["tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];
/// Ollama's list of stop tokens.
pub const STOP_LIST: &str = "tokenizer.ggml.eos_token_ids";
/// The ids that are never sampled.
pub const SUPPRESSED: &str = "tokenizer.ggml.suppress_tokens";
/// Whether a text is brought to Unicode's composed form.
pub const NFC: &str = "tokenizer.ggml.normalizer.nfc";
/// Whether WordPiece lowers a text's case.
pub const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
/// Whether it strips accents.
pub const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";
/// Whether EOS follows a text that is embedded.
pub const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
/// The token that takes its place in BERT. The misspelling is GGUF's.
pub const SEPARATOR: &str = "tokenizer.ggml.seperator_token_id";
/// A reranker's prompt, with `{query}` and `{document}` in it.
pub const RERANK_TEMPLATE: &str = "tokenizer.chat_template.rerank";
/// The chat template for conversations with tools.
pub const TOOL_TEMPLATE: &str = "tokenizer.chat_template.tool_use";
/// Where SentencePiece puts a space first.
pub const PREPEND_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
/// Our own: the ids of the tokens that swallow the whitespace before them.
pub const LSTRIP: &str = "tokenizer.trefoil.lstrip_token_ids";
/// Our own: those that swallow the whitespace after them.
pub const RSTRIP: &str = "tokenizer.trefoil.rstrip_token_ids";
/// Our own: this and a template's name for a token hold that token's text.
pub const NAMED_PREFIX: &str = "tokenizer.trefoil.named.";

/// A template's names for tokens, and the keys with their ids.
pub const NAMED_IDS: [(&str, &str); 5] = [
    ("unk_token", "tokenizer.ggml.unknown_token_id"),
    ("pad_token", "tokenizer.ggml.padding_token_id"),
    ("sep_token", SEPARATOR),
    ("cls_token", "tokenizer.ggml.cls_token_id"),
    ("mask_token", "tokenizer.ggml.mask_token_id"),
];
