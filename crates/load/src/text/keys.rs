//! The GGUF keys about tokens that both the loader and the converter know.

/// The kind of tokenizer, such as `gpt2` or `llama`.
pub const MODEL: &str = "tokenizer.ggml.model";
/// The name of the pattern that cuts a text before any merge.
pub const PRE_TOKENIZER: &str = "tokenizer.ggml.pre";
/// Each token's text.
pub const TOKENS: &str = "tokenizer.ggml.tokens";
/// Each token's kind: see [`token_type`].
pub const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
/// Each token's score, in SentencePiece.
pub const SCORES: &str = "tokenizer.ggml.scores";
/// BPE's merges, the earliest first.
pub const MERGES: &str = "tokenizer.ggml.merges";
/// Whether SentencePiece puts a space before a text.
pub const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
/// The token that begins a text.
pub const BOS: &str = "tokenizer.ggml.bos_token_id";
/// The token that ends a text.
pub const EOS: &str = "tokenizer.ggml.eos_token_id";
/// The token for what the vocabulary cannot spell.
pub const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
/// Whether a raw prompt starts with BOS.
pub const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
/// The chat template.
pub const TEMPLATE: &str = "tokenizer.chat_template";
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
    ("unk_token", UNKNOWN),
    ("pad_token", "tokenizer.ggml.padding_token_id"),
    ("sep_token", SEPARATOR),
    ("cls_token", "tokenizer.ggml.cls_token_id"),
    ("mask_token", "tokenizer.ggml.mask_token_id"),
];

/// Values of [`TOKEN_TYPES`].
pub mod token_type {
    /// Made by merges.
    pub(crate) const NORMAL: i32 = 1;
    /// A marker, which no user's text can spell.
    pub const CONTROL: i32 = 3;
    /// Found in a text before any merge.
    pub(crate) const ADDED: i32 = 4;
    /// Only fills a row of the embedding.
    pub const UNUSED: i32 = 5;
}
