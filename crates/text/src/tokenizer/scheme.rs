//! What happens to text before BPE, and the names that GGUF has for it.

use crate::Error;

pub(super) const GPT2_WORDS: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
pub(super) const NUMERAL: &str = r"\p{N}";
pub(super) const PUNCTUATION_RUN: &str = r"[\p{P}[:punct:]]+";

/// Where SentencePiece puts a space before the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SpacePrefix {
    Never,
    /// At the start and after each added token.
    Always,
    /// The same, unless a space is there already.
    IfMissing,
    /// Only at the start, unless a space is there already.
    FirstIfMissing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Scheme {
    /// Whether the text is first brought to Unicode's composed form.
    pub(super) nfc: bool,
    /// `Some` for SentencePiece's spelling, `None` for the byte-level one.
    pub(super) sentencepiece: Option<SpacePrefix>,
    /// Patterns that cut the text into words.
    pub(super) splits: Vec<String>,
    /// Patterns that cut the words further, once they are spelled as in the vocabulary.
    pub(super) spelled_splits: Vec<String>,
    /// Whether a word that is in the vocabulary is taken whole, without merging.
    pub(super) whole_words: bool,
}

/// A value of `tokenizer.ggml.pre`, with its aliases.
struct Named {
    names: &'static [&'static str],
    splits: &'static [&'static str],
    spelled_splits: &'static [&'static str],
    nfc: bool,
    whole_words: bool,
}

const GPT2: Named = Named {
    names: &["gpt-2", "phi-2"],
    splits: &[GPT2_WORDS],
    spelled_splits: &[],
    nfc: false,
    whole_words: false,
};

const NAMED: [Named; 6] = [
    Named {
        names: &["llama-bpe", "llama3", "llama-v3"],
        splits: &[LLAMA3_WORDS],
        whole_words: true,
        ..GPT2
    },
    GPT2,
    Named { names: &["olmo", "mpt"], nfc: true, ..GPT2 },
    Named { names: &["smollm"], splits: &[NUMERAL, GPT2_WORDS], ..GPT2 },
    Named { names: &["qwen2", "deepseek-r1-qwen"], splits: &[QWEN2_WORDS], nfc: true, ..GPT2 },
    // Engines disagree on these. This is the split of bitnet.cpp, for which the files were made.
    Named {
        names: &["falcon3", "falcon_e"],
        splits: &[PUNCTUATION_RUN, GPT2_WORDS],
        spelled_splits: &["[0-9]"],
        ..GPT2
    },
];

impl Named {
    fn scheme(&self) -> Scheme {
        let owned = |patterns: &[&str]| patterns.iter().map(|&p| p.to_owned()).collect();
        Scheme {
            nfc: self.nfc,
            sentencepiece: None,
            splits: owned(self.splits),
            spelled_splits: owned(self.spelled_splits),
            whole_words: self.whole_words,
        }
    }
}

impl Scheme {
    /// The byte-level scheme that GGUF calls `name`.
    pub(super) fn named(name: &str) -> Result<Self, Error> {
        let found = NAMED.iter().find(|named| named.names.contains(&name));
        found.map(Named::scheme).ok_or_else(|| {
            let known: Vec<_> = NAMED.iter().flat_map(|n| n.names).copied().collect();
            Error::unsupported("pre-tokenizer", name, &known.join(", "))
        })
    }

    /// GGUF's name for this byte-level scheme.
    pub(super) fn name(&self) -> Option<&'static str> {
        let found = NAMED.iter().find(|named| named.scheme() == *self)?;
        Some(found.names[0])
    }

    pub(super) fn sentencepiece(prefix: SpacePrefix) -> Self {
        Self { sentencepiece: Some(prefix), ..Self::default() }
    }
}
