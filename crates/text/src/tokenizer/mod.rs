//! Text to token ids, and back.
//!
//! Encoding cuts the text at added tokens, normalizes it, splits it into words, spells each
//! word in the vocabulary's alphabet, and has the `tokenizers` crate's BPE model merge it.

mod alphabet;
mod finder;
mod json;
mod merges;
mod scheme;
mod split;
mod table;
mod vocabulary;

use std::borrow::Cow;
use std::fmt;

use tokenizers::models::bpe::BPE;
use tokenizers::{Model, NormalizedString};

use self::alphabet::SPACE_SIGN;
use self::finder::Finder;
pub(crate) use self::finder::Occurrence;
use self::json::TokenizerJson;
use self::merges::Merge;
use self::scheme::{Scheme, SpacePrefix};
use self::split::{Splitter, for_each_word};
use self::table::{Kind, Table, Token};
pub use self::vocabulary::Vocabulary;
use crate::Error;
use crate::error::quoted;

/// The markers with which model families end a turn or a text.
const END_OF_TURN: [&str; 10] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|end|>",
    "<|endoftext|>",
    "<end_of_turn>",
    "<EOT>",
    "<｜end▁of▁sentence｜>",
    "</s>",
];

/// Composing characters never shrinks a text by more than this factor.
const MAX_NFC_SHRINK: usize = 4;

/// A byte-level BPE or SentencePiece tokenizer.
pub struct Tokenizer {
    model: BPE,
    table: Table,
    added: Finder,
    controls: Finder,
    splits: Vec<Splitter>,
    spelled_splits: Vec<Splitter>,
    sentencepiece: Option<SpacePrefix>,
    nfc: bool,
    has_token_for_byte: [bool; 256],
    max_bytes_per_token: usize,
    bos: Option<u32>,
}

impl Tokenizer {
    /// Reads the text of a `tokenizer.json`, ignoring its truncation and padding.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        let file = TokenizerJson::parse(json)?;
        let mut this = Self::new(&file.tokens()?, file.merges(), &file.scheme()?)?;
        this.bos = file.bos()?;
        match this.bos {
            Some(id) if id as usize >= this.len() => Err(Error::InvalidTokenizer(format!(
                "its BOS has id {id}, but there are only {} tokens",
                this.len()
            ))),
            _ => Ok(this),
        }
    }

    /// Builds the tokenizer that a GGUF file describes.
    pub fn from_vocabulary(vocabulary: Vocabulary<'_>) -> Result<Self, Error> {
        vocabulary.build()
    }

    fn new<'a>(
        tokens: &[Token],
        merges: impl ExactSizeIterator<Item = Result<Merge<'a>, Error>>,
        scheme: &Scheme,
    ) -> Result<Self, Error> {
        if tokens.is_empty() {
            return Err(Error::InvalidTokenizer("it has no tokens".into()));
        }
        let is_sentencepiece = scheme.sentencepiece.is_some();
        let model = merges::model(tokens, merges, scheme)?;
        let table = Table::new(tokens, is_sentencepiece);
        let has_token_for_byte = std::array::from_fn(|byte| {
            let token = if is_sentencepiece {
                alphabet::fallback_token(byte as u8)
            } else {
                alphabet::char_of_byte(byte as u8).to_string()
            };
            model.token_to_id(&token).is_some()
        });
        // A text may hold the space sign itself, which is longer than the space it stands for.
        let lengths = tokens.iter().enumerate().map(|(id, token)| match is_sentencepiece {
            true => token.text.len(),
            false => table.bytes(id).len(),
        });
        let longest = lengths.fold(1, usize::max);
        let compile = |patterns: &[String]| -> Result<Vec<_>, Error> {
            patterns.iter().map(|p| Splitter::new(p)).collect()
        };
        Ok(Self {
            model,
            table,
            added: Finder::new(tokens, Kind::Added)?,
            controls: Finder::new(tokens, Kind::Control)?,
            splits: compile(&scheme.splits)?,
            spelled_splits: compile(&scheme.spelled_splits)?,
            sentencepiece: scheme.sentencepiece,
            nfc: scheme.nfc,
            has_token_for_byte,
            max_bytes_per_token: longest * if scheme.nfc { MAX_NFC_SHRINK } else { 1 },
            bos: None,
        })
    }

    /// The number of ids, control tokens included.
    #[expect(clippy::len_without_is_empty, reason = "a tokenizer is never empty")]
    pub fn len(&self) -> usize {
        self.table.kinds.len()
    }

    /// The BOS that `tokenizer.json`'s post-processor would add. GGUF has keys for that instead.
    pub fn added_bos(&self) -> Option<u32> {
        self.bos
    }

    /// The id of a token, spelled as in the vocabulary: `<|eot_id|>`, `Ġthe`, `▁the`.
    pub fn token_id(&self, text: &str) -> Option<u32> {
        self.controls.id(text).or_else(|| self.model.token_to_id(text))
    }

    /// Whether this is a control token: one that text cannot produce, and that produces no text.
    pub fn is_special(&self, id: u32) -> bool {
        self.table.kinds.get(id as usize) == Some(&Kind::Control)
    }

    /// The bytes that a token stands for, which may be part of a character.
    ///
    /// A control token gives its name. An unused id, or one past the vocabulary, gives nothing.
    pub fn token_bytes(&self, id: u32) -> &[u8] {
        self.table.bytes(id as usize)
    }

    /// The control tokens whose names mark the end of a turn or of a text.
    pub fn end_of_turn_ids(&self) -> Vec<u32> {
        let ids = END_OF_TURN.iter().filter_map(|name| self.controls.id(name));
        ids.collect()
    }

    /// A lower bound on the tokens in a text of `bytes` bytes, to refuse a huge one unread.
    pub fn min_tokens(&self, bytes: usize) -> usize {
        bytes.div_ceil(self.max_bytes_per_token)
    }

    /// The ids of a text, without BOS. The names of control tokens are plain text here.
    ///
    /// A character that the vocabulary cannot spell is an error, not dropped.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_with_controls(text, Vec::new())
    }

    /// The text of these ids, without control tokens or the space that `encode` put first.
    pub fn decode(&self, ids: &[u32]) -> String {
        let visible = ids.iter().filter(|&&id| !self.is_special(id));
        let bytes: Vec<u8> = visible.flat_map(|&id| self.token_bytes(id)).copied().collect();
        let text = match self.sentencepiece {
            None | Some(SpacePrefix::Never) => &bytes,
            Some(_) => bytes.strip_prefix(b" ").unwrap_or(&bytes),
        };
        String::from_utf8_lossy(text).into_owned()
    }

    pub(crate) fn control_names(&self) -> impl Iterator<Item = &str> {
        let names = self.controls.ids().map(|id| self.token_bytes(id));
        names.filter_map(|name| str::from_utf8(name).ok())
    }

    /// Every place where `text` spells a control token.
    pub(crate) fn find_controls(&self, text: &str) -> Vec<Occurrence> {
        self.controls.find(text).collect()
    }

    /// Encodes `text`, with control tokens at the given places and nowhere else.
    pub(crate) fn encode_with_controls(
        &self,
        text: &str,
        controls: Vec<Occurrence>,
    ) -> Result<Vec<u32>, Error> {
        let mut ids = Vec::new();
        encode_around(text, controls, &mut ids, |text, ids| {
            encode_around(text, self.added.find(text), ids, |text, ids| {
                self.encode_plain(text, ids)
            })
        })?;
        Ok(ids)
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<u32>) -> Result<(), Error> {
        let text = self.normalize(text, ids.is_empty());
        if let Some(c) = text.chars().find(|&c| !self.can_spell(c)) {
            return Err(Error::Unspellable(c));
        }
        let (mut spelled, first) = (String::new(), ids.len());
        for_each_word(&self.splits, &text, &mut |word| {
            spelled.clear();
            match self.sentencepiece {
                Some(_) => spelled.push_str(word),
                None => spelled.extend(word.bytes().map(alphabet::char_of_byte)),
            }
            for_each_word(&self.spelled_splits, &spelled, &mut |word| {
                let tokens = self.model.tokenize(word);
                let tokens = tokens.map_err(|error| Error::InvalidTokenizer(error.to_string()))?;
                ids.extend(tokens.iter().map(|token| token.id));
                Ok(())
            })
        })?;
        self.check_spelling(&ids[first..], &text)
    }

    /// However oddly a vocabulary's tokens, types and merges combine, the ids must mean the text.
    fn check_spelling(&self, ids: &[u32], text: &str) -> Result<(), Error> {
        let bytes = ids.iter().flat_map(|&id| self.token_bytes(id)).copied();
        let is_faithful = match self.sentencepiece {
            None => bytes.eq(text.bytes()),
            Some(_) => String::from_utf8(bytes.collect())
                .is_ok_and(|spelled| spelled.replace(' ', SPACE_SIGN) == text),
        };
        if is_faithful {
            return Ok(());
        }
        let why = format!("the tokens that it gives for {} stand for other text", quoted(text));
        Err(Error::InvalidTokenizer(why))
    }

    fn normalize<'t>(&self, text: &'t str, is_first: bool) -> Cow<'t, str> {
        let mut text = Cow::Borrowed(text);
        if self.nfc && !text.is_ascii() {
            text = NormalizedString::from(&*text).nfc().get().to_owned().into();
        }
        let Some(prefix) = self.sentencepiece else {
            return text;
        };
        let mut text = text.replace(' ', SPACE_SIGN);
        let needs_space = match prefix {
            SpacePrefix::Never => false,
            SpacePrefix::Always => true,
            SpacePrefix::IfMissing => !text.starts_with(SPACE_SIGN),
            SpacePrefix::FirstIfMissing => is_first && !text.starts_with(SPACE_SIGN),
        };
        if needs_space {
            text.insert_str(0, SPACE_SIGN);
        }
        text.into()
    }

    fn can_spell(&self, c: char) -> bool {
        let mut buffer = [0; 4];
        let c = c.encode_utf8(&mut buffer);
        c.bytes().all(|byte| self.has_token_for_byte[usize::from(byte)])
            || self.sentencepiece.is_some() && self.model.token_to_id(c).is_some()
    }
}

/// Appends the ids of `tokens`, and has `encode_gap` append those of the text around them.
fn encode_around(
    text: &str,
    tokens: impl IntoIterator<Item = Occurrence>,
    ids: &mut Vec<u32>,
    encode_gap: impl Fn(&str, &mut Vec<u32>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut tokens = tokens.into_iter();
    let (mut start, mut strip_start) = (0, false);
    loop {
        let token = tokens.next();
        let mut gap = &text[start..token.as_ref().map_or(text.len(), |t| t.range.start)];
        if strip_start {
            gap = gap.trim_start();
        }
        if token.as_ref().is_some_and(|token| token.strips.0) {
            gap = gap.trim_end();
        }
        if !gap.is_empty() {
            encode_gap(gap, ids)?;
        }
        let Some(token) = token else { return Ok(()) };
        ids.push(token.id);
        (start, strip_start) = (token.range.end, token.strips.1);
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("len", &self.len()).finish_non_exhaustive()
    }
}
