//! The byte-level pipelines that GGUF has names for, in `tokenizer.ggml.pre`.

use tokenizers::normalizers::NFC;

use crate::error::Error;
use crate::tokenizer::patterns::*;
use crate::tokenizer::pipeline::{Pipeline, Stage};
use crate::tokenizer::spelling::Spelling;

pub(super) struct Named {
    /// The name, and then its aliases.
    pub(super) names: &'static [&'static str],
    /// Patterns that cut the text into words.
    splits: &'static [&'static str],
    /// Patterns that cut the words further, once their bytes are spelled as characters.
    spelled_splits: &'static [&'static str],
    /// Whether the text is first brought to Unicode's composed form.
    pub(super) nfc: bool,
    /// Whether a word that is in the vocabulary is taken without merging.
    pub(super) whole_words: bool,
    /// Whether a text starts with BOS, if the file does not say.
    pub(super) adds_bos: bool,
}

const fn plain(names: &'static [&'static str], splits: &'static [&'static str]) -> Named {
    Named { names, splits, spelled_splits: &[], nfc: false, whole_words: false, adds_bos: false }
}

const fn composed(names: &'static [&'static str], splits: &'static [&'static str]) -> Named {
    Named { nfc: true, ..plain(names, splits) }
}

const fn like_llama3(names: &'static [&'static str], splits: &'static [&'static str]) -> Named {
    Named { whole_words: true, adds_bos: true, ..plain(names, splits) }
}

/// Engines disagree on the Falcons. This is the split of bitnet.cpp, for which the files were made.
const fn falcon(names: &'static [&'static str]) -> Named {
    Named { spelled_splits: &["[0-9]"], ..plain(names, &[PUNCTUATION_RUN, GPT2]) }
}

pub(super) const NAMED: &[Named] = &[
    like_llama3(&["llama-bpe", "llama3", "llama-v3", "lfm2", "midm-2.0"], &[LLAMA3]),
    plain(&["dbrx", "smaug-bpe"], &[LLAMA3]),
    plain(&["gpt-2", "phi-2", "granite-docling", "a.x-4.0", "mellum", "trillion"], &[GPT2]),
    composed(&["olmo", "mpt"], &[GPT2]),
    plain(&["smollm", "starcoder", "refact", "minerva-7b"], &[NUMERAL, GPT2]),
    composed(&["qwen2", "deepseek-r1-qwen", "f2llmv2"], &[QWEN2]),
    plain(&["megrez", "kormo"], &[QWEN2]),
    plain(&["qwen35"], &[QWEN35]),
    like_llama3(&["tekken", "pixtral"], &[TEKKEN]),
    like_llama3(&["tekken-num3"], &[TEKKEN_THOUSANDS]),
    plain(&["gpt-4o"], &[GPT4O]),
    Named { whole_words: true, ..plain(&["minicpm5"], &[THREE_NUMERALS, MINICPM5]) },
    plain(&["deepseek-llm"], &deepseek_llm(NUMBER)),
    // A folder may cut at each digit instead, which is the same in a vocabulary that joins none.
    plain(&["deepseek-llm"], &deepseek_llm(NUMERAL)),
    plain(&["deepseek-coder"], &DEEPSEEK_CODER),
    plain(&["deepseek-v3"], &DEEPSEEK_V3),
    plain(&["seed-coder"], &[SEED_CODER]),
    plain(&["ufakzeka"], &[UFAKZEKA]),
    plain(&["viking"], &VIKING),
    Named { adds_bos: true, ..falcon(&["falcon3"]) },
    falcon(&["falcon_e"]),
    plain(&["default"], &FALLBACK),
];

impl Named {
    pub(super) fn find(name: &str) -> Result<&'static Self, Error> {
        NAMED.iter().find(|named| named.names.contains(&name)).ok_or_else(|| {
            let mut known: Vec<_> = NAMED.iter().flat_map(|named| named.names).copied().collect();
            known.dedup();
            Error::unsupported("pre-tokenizer", name, &known.join(", "))
        })
    }

    /// With `nfc`, the text is composed even if the name does not imply it.
    pub(super) fn pipeline(&self, nfc: bool) -> Result<Pipeline, Error> {
        let mut stages = Vec::new();
        for pattern in self.splits {
            stages.extend(Stage::splits(pattern)?);
        }
        stages.push(Stage::ByteLevel);
        for pattern in self.spelled_splits {
            stages.extend(Stage::splits(pattern)?);
        }
        let normalizers = if self.nfc || nfc { vec![NFC.into()] } else { Vec::new() };
        Ok(Pipeline { normalizers, stages, spelling: Spelling::ByteLevel })
    }
}
