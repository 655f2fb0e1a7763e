//! The byte-level pipelines that GGUF has names for, in `tokenizer.ggml.pre`.

use tokenizers::normalizers::NFC;

use crate::error::Error;
use crate::tokenizer::pipeline::{GPT2_WORDS, NUMERAL, PUNCTUATION_RUN, Pipeline, Stage};
use crate::tokenizer::spelling::Spelling;

const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// Qwen2's, but a combining mark counts as a letter.
const QWEN35_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub(super) struct Named {
    /// The name, and then its aliases.
    names: &'static [&'static str],
    /// Patterns that cut the text into words.
    splits: &'static [&'static str],
    /// Patterns that cut the words further, once their bytes are spelled as characters.
    spelled_splits: &'static [&'static str],
    /// Whether the text is first brought to Unicode's composed form.
    nfc: bool,
    /// Whether a word that is in the vocabulary is taken without merging.
    pub(super) whole_words: bool,
}

const GPT2: Named = Named {
    names: &["gpt-2", "phi-2"],
    splits: &[GPT2_WORDS],
    spelled_splits: &[],
    nfc: false,
    whole_words: false,
};

const NAMED: [Named; 7] = [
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
    Named { names: &["qwen35"], splits: &[QWEN35_WORDS], nfc: true, ..GPT2 },
    // Engines disagree on these. This is the split of bitnet.cpp, for which the files were made.
    Named {
        names: &["falcon3", "falcon_e"],
        splits: &[PUNCTUATION_RUN, GPT2_WORDS],
        spelled_splits: &["[0-9]"],
        ..GPT2
    },
];

impl Named {
    pub(super) fn find(name: &str) -> Result<&'static Self, Error> {
        NAMED.iter().find(|named| named.names.contains(&name)).ok_or_else(|| {
            let known: Vec<_> = NAMED.iter().flat_map(|named| named.names).copied().collect();
            Error::unsupported("pre-tokenizer", name, &known.join(", "))
        })
    }

    pub(super) fn pipeline(&self) -> Result<Pipeline, Error> {
        let splits = |patterns: &'static [&str]| patterns.iter().copied().map(Stage::split);
        let stages =
            splits(self.splits).chain([Ok(Stage::ByteLevel)]).chain(splits(self.spelled_splits));
        Ok(Pipeline {
            normalizers: if self.nfc { vec![NFC.into()] } else { Vec::new() },
            stages: stages.collect::<Result<_, _>>()?,
            spelling: Spelling::ByteLevel,
        })
    }
}

pub(super) fn name_of(pipeline: &Pipeline, whole_words: bool) -> Result<&'static str, Error> {
    for named in &NAMED {
        if named.whole_words == whole_words && named.pipeline()? == *pipeline {
            return Ok(named.names[0]);
        }
    }
    Err(Error::NotExpressible("GGUF has no name for its pre-tokenizer"))
}
