//! Text to token ids, and back.
//!
//! `json` and `gguf` each read their format into one `Definition`, from which `model` builds a
//! `tokenizers::Tokenizer`. Encoding then takes four steps:
//!
//! 1. Cut the text at the control tokens that a chat template wrote (`controls`).
//! 2. The library finds the added tokens in each part, and normalizes the rest.
//! 3. Cut that into words (`pipeline`).
//! 4. The library's model, or `sentencepiece`, turns each word into tokens.

mod amendments;
mod controls;
mod gguf;
mod json;
mod markers;
mod model;
mod patterns;
mod pipeline;
mod sentencepiece;
mod spelling;
mod split;
mod tokens;

use std::fmt;

use tokenizers::{Model, OffsetReferential, OffsetType};

pub use self::amendments::{AddedToken, Amendments};
use self::controls::Controls;
pub(crate) use self::controls::Occurrence;
pub use self::gguf::Vocabulary;
use self::json::TokenizerJson;
pub use self::markers::END_OF_TURN;
use self::model::{Algorithm, Definition};
use self::pipeline::{Pipeline, for_each_word};
use self::sentencepiece::SentencePiece;
use self::spelling::Spelling;
use self::tokens::{Kind, Table};
use crate::error::{Error, quoted};

/// A byte-level BPE, SentencePiece or WordPiece tokenizer.
pub struct Tokenizer {
    library: tokenizers::Tokenizer,
    /// Takes the place of the library's model for a vocabulary that has scores and no merges.
    sentencepiece: Option<SentencePiece>,
    pipeline: Pipeline,
    controls: Controls,
    /// The control tokens that appear in a reply's text.
    structure: Vec<u32>,
    table: Table,
    /// The most text that one token can cover, if there is a limit.
    max_bytes_per_token: Option<usize>,
    bos: Option<u32>,
    eos: Option<u32>,
}

impl Tokenizer {
    /// Reads the text of a `tokenizer.json`, ignoring its truncation and padding.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        Self::from_amended_json(json, &Amendments::default())
    }

    /// As [`Self::from_json`], with changes to its tokens.
    pub fn from_amended_json(json: &str, amendments: &Amendments) -> Result<Self, Error> {
        let file = TokenizerJson::parse(json)?;
        Self::new(file.definition()?, amendments, file.frame()?)
    }

    /// Builds the tokenizer that a GGUF file describes.
    pub fn from_vocabulary(vocabulary: Vocabulary<'_>) -> Result<Self, Error> {
        Self::from_amended_vocabulary(&vocabulary, &Amendments::default())
    }

    /// As [`Self::from_vocabulary`], with changes to its tokens.
    pub fn from_amended_vocabulary(
        vocabulary: &Vocabulary<'_>,
        amendments: &Amendments,
    ) -> Result<Self, Error> {
        Self::new(vocabulary.respelled().definition()?, amendments, [None; 2])
    }

    fn new<'a>(
        definition: Definition<'a>,
        amendments: &'a Amendments,
        [bos, eos]: [Option<u32>; 2],
    ) -> Result<Self, Error> {
        let Definition { mut tokens, pipeline, algorithm } = definition;
        amendments.apply(&mut tokens)?;
        if tokens.is_empty() {
            return Err(Error::InvalidTokenizer("it has no tokens".into()));
        }
        if let Some(id) = bos.filter(|&id| id as usize >= tokens.len()) {
            let why = format!("its BOS has id {id}, but there are only {} tokens", tokens.len());
            return Err(Error::InvalidTokenizer(why));
        }
        let sentencepiece = match algorithm {
            Algorithm::SentencePiece { scores } => Some(SentencePiece::new(&tokens, scores)?),
            _ => None,
        };
        let library = model::build(&tokens, &pipeline, algorithm)?;
        let table = Table::new(&tokens, pipeline.spelling);
        let longest = match pipeline.spelling {
            Spelling::ByteLevel => (0..tokens.len()).map(|id| table.bytes(id).len()).max(),
            // A text may hold the space sign itself, which is longer than the space it stands for.
            Spelling::SentencePiece => tokens.iter().map(|token| token.text.len()).max(),
            // The unknown token covers a word of any length.
            Spelling::WordPiece => None,
        };
        let max_bytes_per_token =
            longest.zip(pipeline.max_shrink()).map(|(longest, shrink)| longest.max(1) * shrink);
        let controls = Controls::new(&tokens)?;
        let structure = markers::structure_ids(&controls);
        Ok(Self {
            library,
            sentencepiece,
            pipeline,
            controls,
            structure,
            table,
            max_bytes_per_token,
            bos,
            eos,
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

    /// The token that it would add after a text. It may be outside the vocabulary.
    pub fn added_eos(&self) -> Option<u32> {
        self.eos
    }

    /// The id of a token, spelled as in the vocabulary: `<|eot_id|>`, `Ġthe`, `▁the`.
    pub fn token_id(&self, text: &str) -> Option<u32> {
        self.controls.id(text).or_else(|| match &self.sentencepiece {
            Some(model) => model.token_id(text),
            None => self.library.token_to_id(text),
        })
    }

    /// Whether this is a control token: one that text cannot produce.
    pub fn is_special(&self, id: u32) -> bool {
        self.table.kinds.get(id as usize) == Some(&Kind::Control)
    }

    /// Whether this is an ordinary token: neither a control token nor an added one.
    pub fn is_ordinary(&self, id: u32) -> bool {
        self.table.kinds.get(id as usize) == Some(&Kind::Normal)
    }

    /// Whether this is a control token that gives a reply its parts, such as `[THINK]`.
    pub fn is_structure(&self, id: u32) -> bool {
        self.structure.contains(&id)
    }

    /// Whether a reply's text leaves this token out, as it does all other control tokens.
    pub fn is_hidden(&self, id: u32) -> bool {
        self.is_special(id) && !self.is_structure(id)
    }

    /// Whether tokens spell bytes as GPT-2's do.
    pub(crate) fn is_byte_level(&self) -> bool {
        self.pipeline.spelling == Spelling::ByteLevel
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
        ids.filter(|&id| !self.is_structure(id)).collect()
    }

    /// A lower bound on the tokens in a text of `bytes` bytes, to refuse a huge one unread.
    pub fn min_tokens(&self, bytes: usize) -> usize {
        self.max_bytes_per_token.map_or(0, |max| bytes.div_ceil(max))
    }

    /// The ids of a text, without BOS. The names of control tokens are plain text here.
    ///
    /// A character that the vocabulary cannot spell is an error, not dropped.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_with_controls(text, Vec::new())
    }

    /// As [`Self::encode`], but the names of control tokens are those tokens.
    pub fn encode_special(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_with_controls(text, self.find_controls(text))
    }

    /// The ids of a format's own parts, with a user's text between each two. Only the format's
    /// parts can name control tokens.
    pub fn encode_between(&self, parts: &[&str], texts: &[&str]) -> Result<Vec<u32>, Error> {
        let mut whole = String::new();
        let mut controls = Vec::new();
        for (part, text) in parts.iter().zip(texts.iter().chain([&""])) {
            controls.extend(self.controls.find(part).map(|mut found| {
                found.range = found.range.start + whole.len()..found.range.end + whole.len();
                found
            }));
            whole.extend([*part, *text]);
        }
        self.encode_with_controls(&whole, controls)
    }

    /// The text of these ids, without control tokens or the space that `encode` put first.
    pub fn decode(&self, ids: &[u32]) -> String {
        let visible: Vec<_> = ids.iter().copied().filter(|&id| !self.is_special(id)).collect();
        self.decode_special(&visible)
    }

    /// As [`Self::decode`], but with the names of control tokens.
    pub fn decode_special(&self, ids: &[u32]) -> String {
        let bytes: Vec<u8> = ids.iter().flat_map(|&id| self.token_bytes(id)).copied().collect();
        let text = match bytes.strip_prefix(b" ") {
            Some(rest) if self.pipeline.adds_space() => rest,
            _ => &bytes,
        };
        String::from_utf8_lossy(text).into_owned()
    }

    pub(crate) fn control_names(&self) -> impl Iterator<Item = &str> {
        let names = self.controls.ids().map(|id| self.token_bytes(id));
        names.filter_map(|name| str::from_utf8(name).ok())
    }

    /// The control token with whose name `text` starts.
    pub(crate) fn leading_control(&self, text: &str) -> Option<u32> {
        self.controls.leading(text).map(|(id, _)| id)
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
        let mut start = 0;
        for Occurrence { id, range, matching } in controls {
            // `start` is past the control token if the one before it swallowed part of its name.
            let before = text.get(start..range.start).unwrap_or_default();
            self.encode_part(if matching.lstrip { before.trim_end() } else { before }, &mut ids)?;
            ids.push(id);
            let after = &text[range.end..];
            start = text.len() - if matching.rstrip { after.trim_start() } else { after }.len();
        }
        self.encode_part(&text[start..], &mut ids)?;
        Ok(ids)
    }

    /// Appends the ids of a text in which nothing is a control token.
    fn encode_part(&self, text: &str, ids: &mut Vec<u32>) -> Result<(), Error> {
        let added = self.library.get_added_vocabulary();
        let normalizer = self.library.get_normalizer();
        // Even with nothing to do, the library would keep 16 bytes of offsets for each byte.
        if added.is_empty() && normalizer.is_none() && !text.is_empty() {
            return self.encode_words(text, ids);
        }
        let parts = added.extract_and_normalize(normalizer, text);
        for (part, _, found) in parts.get_splits(OffsetReferential::Original, OffsetType::None) {
            match found {
                Some(tokens) => ids.extend(tokens.iter().map(|token| token.id)),
                None => self.encode_words(part, ids)?,
            }
        }
        Ok(())
    }

    fn encode_words(&self, text: &str, ids: &mut Vec<u32>) -> Result<(), Error> {
        for_each_word(&self.pipeline.stages, text, ids.is_empty(), &mut |word| {
            let first = ids.len();
            if let Some(model) = &self.sentencepiece {
                model.tokenize(word, ids);
            } else {
                let tokens = self.library.get_model().tokenize(word);
                ids.extend(tokens.map_err(Error::invalid_tokenizer)?.iter().map(|token| token.id));
            }
            self.check_meaning(&ids[first..], word)
        })
    }

    /// The ids must stand for the word. BPE silently drops what it has no token for, and a damaged
    /// vocabulary can give a token another's meaning.
    fn check_meaning(&self, ids: &[u32], word: &str) -> Result<(), Error> {
        if self.pipeline.spelling == Spelling::WordPiece {
            return Ok(()); // Its unknown token stands for any word, by design.
        }
        let mut wanted = Vec::with_capacity(word.len());
        self.pipeline.spelling.push_bytes(word, &mut wanted);
        let found = ids.iter().flat_map(|&id| self.token_bytes(id));
        if found.clone().eq(&wanted) {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&wanted);
        let same = found.clone().zip(&wanted).take_while(|(found, wanted)| found == wanted).count();
        match text[text.floor_char_boundary(same)..].chars().next() {
            Some(dropped) if found.count() < wanted.len() => Err(Error::Unspellable(dropped)),
            _ => Err(Error::InvalidTokenizer(format!(
                "the tokens that it gives for {} stand for other text",
                quoted(&text)
            ))),
        }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("len", &self.len()).finish_non_exhaustive()
    }
}
