//! The tokenizer as Hugging Face's `tokenizer.json` stores it.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::alphabet::{self, SPACE_SIGN};
use super::merges::{self, Merge};
use super::scheme::{GPT2_WORDS, NUMERAL, PUNCTUATION_RUN, Scheme, SpacePrefix};
use super::table::{Kind, Token};
use crate::Error;
use crate::error::{one_line, quoted};

/// The most ids that may have no token, which bounds what one large id can allocate.
const MAX_UNUSED_IDS: usize = 1 << 16;
/// The most stages in a normalizer or a pre-tokenizer.
const MAX_STAGES: usize = 16;

/// Truncation and padding are not read: a prompt is never cut or filled.
#[derive(Deserialize)]
pub(super) struct TokenizerJson<'a> {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Deserialize)]
struct AddedToken {
    id: u32,
    content: String,
    #[serde(default)]
    special: bool,
    #[serde(default)]
    lstrip: bool,
    #[serde(default)]
    rstrip: bool,
    #[serde(default)]
    single_word: bool,
}

#[derive(Deserialize)]
struct Model<'a> {
    #[serde(borrow)]
    vocab: HashMap<Text<'a>, u32>,
    #[serde(borrow)]
    merges: Vec<MergeJson<'a>>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    dropout: Option<f32>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// Only the kind of model, which decides what other fields there are.
#[derive(Deserialize)]
struct Outline {
    model: ModelKind,
}

#[derive(Deserialize)]
struct ModelKind {
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// A string that is borrowed from the file unless it has escapes.
#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a merge must be a string or a pair of strings")]
enum MergeJson<'a> {
    Pair(#[serde(borrow)] Text<'a>, #[serde(borrow)] Text<'a>),
    Joined(#[serde(borrow)] Text<'a>),
}

impl<'a> TokenizerJson<'a> {
    pub(super) fn parse(json: &'a str) -> Result<Self, Error> {
        let json = json.trim_start_matches('\u{FEFF}');
        let file = serde_json::from_str::<Self>(json);
        let kind = match &file {
            Ok(file) => file.model.kind.clone(),
            Err(_) => serde_json::from_str(json).ok().and_then(|file: Outline| file.model.kind),
        };
        match kind {
            Some(kind) if kind != "BPE" => Err(Error::unsupported("model", &kind, "BPE")),
            _ => file.map_err(|error| Error::InvalidTokenizer(one_line(&error.to_string()))),
        }
    }

    pub(super) fn tokens(&self) -> Result<Vec<Token<'_>>, Error> {
        let unused = Token { text: "", kind: Kind::Unused, strips: (false, false) };
        let learnt = self.model.vocab.iter().map(|(Text(text), &id)| {
            let is_byte = self.model.byte_fallback && alphabet::fallback_byte(text).is_some();
            let kind = if is_byte { Kind::Byte } else { Kind::Normal };
            (id, Token { text, kind, ..unused })
        });
        let added = self.added_tokens.iter().map(|added| {
            let token = Token {
                text: &added.content,
                kind: if added.special { Kind::Control } else { Kind::Added },
                strips: (added.lstrip, added.rstrip),
            };
            (added.id, token)
        });
        if let Some(added) = self.added_tokens.iter().find(|t| t.single_word && !t.special) {
            let supported = "added tokens without single_word";
            return Err(Error::unsupported("added token", &added.content, supported));
        }

        let count = self.model.vocab.len() + self.added_tokens.len();
        let mut tokens = Vec::with_capacity(count);
        for (id, token) in learnt.chain(added) {
            let id = id as usize;
            if id >= count + MAX_UNUSED_IDS {
                let text = quoted(token.text);
                let why = format!("{text} has id {id}, but there are only {count} tokens");
                return Err(Error::InvalidTokenizer(why));
            }
            tokens.resize(tokens.len().max(id + 1), unused);
            let old = std::mem::replace(&mut tokens[id], token);
            if old.kind != Kind::Unused && old.text != token.text {
                let (old, new) = (quoted(old.text), quoted(token.text));
                let why = format!("{old} and {new} both have id {id}");
                return Err(Error::InvalidTokenizer(why));
            }
        }
        Ok(tokens)
    }

    pub(super) fn merges(&self) -> impl ExactSizeIterator<Item = Result<Merge<'_>, Error>> {
        self.model.merges.iter().map(|merge| match merge {
            MergeJson::Pair(Text(left), Text(right)) => Ok((&**left, &**right)),
            MergeJson::Joined(Text(both)) => merges::parse(both),
        })
    }

    /// The token that the post-processor puts before a text.
    pub(super) fn bos(&self) -> Result<Option<u32>, Error> {
        let stages = stages(&self.post_processor, "processors")?;
        Ok(stages.iter().find_map(|stage| {
            let name = stage["single"][0]["SpecialToken"]["id"].as_str()?;
            let id = stage["special_tokens"][name]["ids"][0].as_u64()?;
            id.try_into().ok()
        }))
    }

    pub(super) fn scheme(&self) -> Result<Scheme, Error> {
        let affixes = [&self.model.continuing_subword_prefix, &self.model.end_of_word_suffix];
        if let Some(affix) = affixes.into_iter().flatten().find(|a| !a.is_empty()) {
            return Err(Error::unsupported("word affix", affix, "none"));
        }
        if let Some(dropout) = self.model.dropout.filter(|&dropout| dropout != 0.0) {
            return Err(Error::unsupported("dropout", &dropout.to_string(), "none"));
        }
        let mut scheme = self.normalizer_scheme()?;
        scheme.whole_words = self.model.ignore_merges;
        let mut is_spelled = scheme.sentencepiece.is_some();
        for stage in stages(&self.pre_tokenizer, "pretokenizers")? {
            let pattern = match stage["type"].as_str().unwrap_or_default() {
                "ByteLevel" if !is_spelled && stage["add_prefix_space"] == false => {
                    if stage["use_regex"] != false {
                        scheme.splits.push(GPT2_WORDS.to_owned());
                    }
                    is_spelled = true;
                    continue;
                }
                "Metaspace"
                    if !is_spelled
                        && scheme.splits.is_empty()
                        && stage["replacement"] == SPACE_SIGN =>
                {
                    scheme.sentencepiece = Some(metaspace_prefix(stage));
                    if stage["split"] != false {
                        let word = format!("{SPACE_SIGN}[^{SPACE_SIGN}]*");
                        scheme.spelled_splits.push(word);
                    }
                    is_spelled = true;
                    continue;
                }
                _ => split_pattern(stage).ok_or_else(|| unsupported_split(stage))?,
            };
            if is_spelled {
                scheme.spelled_splits.push(pattern.to_owned());
            } else {
                scheme.splits.push(pattern.to_owned());
            }
        }
        if !is_spelled {
            return Err(unsupported_split(&self.pre_tokenizer));
        }
        Ok(scheme)
    }

    fn normalizer_scheme(&self) -> Result<Scheme, Error> {
        let marks_spaces = |stage: &Value| {
            stage["type"] == "Replace"
                && stage["pattern"]["String"] == " "
                && stage["content"] == SPACE_SIGN
        };
        match stages(&self.normalizer, "normalizers")? {
            [] => Ok(Scheme::default()),
            [only] if only["type"] == "NFC" => Ok(Scheme { nfc: true, ..Scheme::default() }),
            [only] if marks_spaces(only) => Ok(Scheme::sentencepiece(SpacePrefix::Never)),
            [first, second] if first["prepend"] == SPACE_SIGN && marks_spaces(second) => {
                Ok(Scheme::sentencepiece(SpacePrefix::Always))
            }
            _ => Err(Error::unsupported(
                "normalizer",
                &self.normalizer.to_string(),
                "NFC, and SentencePiece's Prepend and Replace",
            )),
        }
    }
}

/// A part of the pipeline is null, one stage, or a `Sequence` with its stages under `key`.
fn stages<'v>(part: &'v Value, key: &str) -> Result<&'v [Value], Error> {
    match (part, &part[key]) {
        (Value::Null, _) => Ok(&[]),
        (_, Value::Array(stages)) if stages.len() > MAX_STAGES => Err(Error::InvalidTokenizer(
            format!("it has {} {key}, and the limit is {MAX_STAGES}", stages.len()),
        )),
        (_, Value::Array(stages)) => Ok(stages),
        _ => Ok(std::slice::from_ref(part)),
    }
}

/// The pattern whose matches a stage makes into words of their own.
fn split_pattern(stage: &Value) -> Option<&str> {
    match stage["type"].as_str()? {
        "Split" if stage["behavior"] == "Isolated" => stage["pattern"]["Regex"].as_str(),
        "Digits" if stage["individual_digits"] == true => Some(NUMERAL),
        "Digits" => Some(r"\p{N}+"),
        "Punctuation" if stage["behavior"] == "Contiguous" => Some(PUNCTUATION_RUN),
        _ => None,
    }
}

fn metaspace_prefix(stage: &Value) -> SpacePrefix {
    if stage["prepend_scheme"] == "never" || stage["add_prefix_space"] == false {
        SpacePrefix::Never
    } else if stage["prepend_scheme"] == "first" {
        SpacePrefix::FirstIfMissing
    } else {
        SpacePrefix::IfMissing
    }
}

fn unsupported_split(stage: &Value) -> Error {
    let supported = "Metaspace or ByteLevel without a prefix space, with Digits, \
                     contiguous Punctuation and isolating Split";
    Error::unsupported("pre-tokenizer", &stage.to_string(), supported)
}
