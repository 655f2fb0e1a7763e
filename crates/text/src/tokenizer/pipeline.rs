//! What happens to a text before its words become tokens: it is normalized, then cut into words.

use tokenizers::normalizers::{BertNormalizer, NormalizerWrapper, Prepend, Replace};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{
    OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, PreTokenizerWrapper,
};

use super::patterns::{TEKKEN_THOUSANDS, TEKKEN_WHOLE_NUMBERS};
use super::spelling::{self, SPACE_SIGN, Spelling};
use super::split::Splitter;
use crate::error::Error;

/// Composing characters never shrinks a text by more than this factor.
const MAX_NFC_SHRINK: usize = 4;

pub(super) struct Pipeline {
    /// A `Replace` among these marks spaces with SentencePiece's sign, and a `Prepend` adds one.
    pub(super) normalizers: Vec<NormalizerWrapper>,
    pub(super) stages: Vec<Stage>,
    pub(super) spelling: Spelling,
}

/// A step of the pre-tokenizer. Each works on the words that the one before it made.
#[derive(PartialEq)]
pub(super) enum Stage {
    Split(Splitter),
    /// Cuts a word that is a number into threes, from the right.
    Thousands,
    /// Spells each byte as a character.
    ByteLevel,
    /// Marks spaces with SentencePiece's sign, and may put one first.
    Metaspace(Metaspace),
    /// Any other step, which the `tokenizers` crate runs as it is.
    Library(PreTokenizerWrapper),
}

impl Stage {
    pub(super) fn split(pattern: &str) -> Result<Self, Error> {
        Splitter::new(pattern).map(Self::Split)
    }

    /// The steps that cut as `pattern` does.
    pub(super) fn splits(pattern: &str) -> Result<Vec<Self>, Error> {
        Ok(match pattern {
            TEKKEN_THOUSANDS => vec![Self::split(TEKKEN_WHOLE_NUMBERS)?, Self::Thousands],
            _ => vec![Self::split(pattern)?],
        })
    }
}

impl Pipeline {
    /// SentencePiece's own: spaces are marked, and the whole text is one word.
    pub(super) fn sentencepiece(space_prefix: bool) -> Self {
        let mut normalizers = Vec::new();
        if space_prefix {
            normalizers.push(Prepend::new(SPACE_SIGN.into()).into());
        }
        normalizers.push(Replace::new(" ", SPACE_SIGN).expect("a space is a valid pattern").into());
        Self { normalizers, stages: Vec::new(), spelling: Spelling::SentencePiece }
    }

    /// The same through a `Metaspace` step, which puts no second space before a text.
    pub(super) fn metaspace(scheme: PrependScheme) -> Self {
        let stages = vec![Stage::Metaspace(Metaspace::new('▁', scheme, false))];
        Self { normalizers: Vec::new(), stages, spelling: Spelling::SentencePiece }
    }

    /// BERT's. By default, accents are stripped if the case is lowered.
    pub(super) fn bert(lowercase: bool, strip_accents: Option<bool>) -> Self {
        Self {
            normalizers: vec![BertNormalizer::new(true, true, strip_accents, lowercase).into()],
            stages: vec![Stage::Library(BertPreTokenizer.into())],
            spelling: Spelling::WordPiece,
        }
    }

    /// Whether the first token of a text stands for a space that the text did not have.
    pub(super) fn adds_space(&self) -> bool {
        let prepends = |stage: &Stage| match stage {
            Stage::Metaspace(it) => it.prepend_scheme != PrependScheme::Never,
            _ => false,
        };
        self.spelling == Spelling::WordPiece
            || self.normalizers.iter().any(|it| matches!(it, NormalizerWrapper::Prepend(_)))
            || self.stages.iter().any(prepends)
    }

    /// The most by which a text's length is divided on its way through, or `None` if some step
    /// can delete text.
    pub(super) fn max_shrink(&self) -> Option<usize> {
        if self.stages.iter().any(|stage| matches!(stage, Stage::Library(_))) {
            return None;
        }
        self.normalizers.iter().try_fold(1, |shrink, normalizer| match normalizer {
            NormalizerWrapper::NFC(_) => Some(MAX_NFC_SHRINK),
            NormalizerWrapper::Prepend(_) | NormalizerWrapper::Replace(_) => Some(shrink),
            _ => None,
        })
    }
}

impl PartialEq for Pipeline {
    fn eq(&self, other: &Self) -> bool {
        // The library's normalizers can be compared only as JSON.
        let json = |pipeline: &Self| serde_json::json!(pipeline.normalizers);
        self.spelling == other.spelling && self.stages == other.stages && json(self) == json(other)
    }
}

/// Whether these replace spaces with SentencePiece's sign.
pub(super) fn marks_spaces(normalizers: &[NormalizerWrapper]) -> bool {
    normalizers.iter().any(|it| matches!(it, NormalizerWrapper::Replace(_)))
}

/// Visits the words of a normalized text in order. `is_first` says that no token comes before it.
///
/// Each word goes through all the stages before the next is cut. The library would hold every word
/// at once, which takes over 100 bytes for each byte of text.
pub(super) fn for_each_word(
    stages: &[Stage],
    text: &str,
    is_first: bool,
    visit: &mut dyn FnMut(&str) -> Result<(), Error>,
) -> Result<(), Error> {
    let Some((stage, later)) = stages.split_first() else { return visit(text) };
    let stage: &dyn PreTokenizer = match stage {
        Stage::Split(splitter) => {
            let mut start = 0;
            while start < text.len() {
                let end = start + splitter.word_len(text, start);
                for_each_word(later, &text[start..end], is_first && start == 0, visit)?;
                start = end;
            }
            return Ok(());
        }
        Stage::Thousands if text.starts_with(char::is_numeric) => {
            let cuts = text.char_indices().skip(text.chars().count() % 3).step_by(3);
            let mut start = 0;
            for end in cuts.map(|(at, _)| at).chain([text.len()]).filter(|&end| end > 0) {
                for_each_word(later, &text[start..end], is_first && start == 0, visit)?;
                start = end;
            }
            return Ok(());
        }
        Stage::Thousands => return for_each_word(later, text, is_first, visit),
        Stage::ByteLevel => {
            return for_each_word(later, &spelling::spell_bytes(text), is_first, visit);
        }
        // The library takes whatever it is handed for the start of the text.
        Stage::Metaspace(it) if it.prepend_scheme == PrependScheme::First && !is_first => {
            &Metaspace::new(it.get_replacement(), PrependScheme::Never, it.split)
        }
        Stage::Metaspace(it) => it,
        Stage::Library(it) => it,
    };
    let mut words = PreTokenizedString::from(text);
    stage.pre_tokenize(&mut words).map_err(Error::invalid_tokenizer)?;
    for (word, (start, _), _) in words.get_splits(OffsetReferential::Original, OffsetType::None) {
        for_each_word(later, word, is_first && start == 0, visit)?;
    }
    Ok(())
}
