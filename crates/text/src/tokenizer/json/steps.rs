//! The normalizer and the pre-tokenizer of a `tokenizer.json`.
//!
//! A step is left to the `tokenizers` crate unless it runs a regular expression, which
//! `split.rs` takes over. A step that could panic there, or grow a text without bound, is refused.

use serde::Deserialize;
use serde_json::Value;
use tokenizers::NormalizerWrapper;

use crate::error::Error;
use crate::tokenizer::patterns::{GAPLESS, GPT2, NUMBER, NUMERAL, PUNCTUATION_RUN};
use crate::tokenizer::pipeline::{Pipeline, Stage, marks_spaces};
use crate::tokenizer::spelling::{SPACE_SIGN, Spelling};

/// The most steps in a normalizer or a pre-tokenizer.
const MAX_STEPS: usize = 16;
const NORMALIZERS: [&str; 7] =
    ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "BertNormalizer"];
const PRE_TOKENIZERS: [&str; 4] =
    ["BertPreTokenizer", "Punctuation", "Whitespace", "WhitespaceSplit"];

pub(super) fn pipeline(
    normalizer: &Value,
    pre_tokenizer: &Value,
    is_word_piece: bool,
) -> Result<Pipeline, Error> {
    let normalizers = list(normalizer, "normalizers")?.iter().map(read_normalizer);
    let normalizers = normalizers.collect::<Result<Vec<_>, _>>()?;
    let marks_spaces = marks_spaces(&normalizers);
    let mut stages = Vec::new();
    for step in list(pre_tokenizer, "pretokenizers")? {
        // Gemma's only step splits at spaces, of which its normalizer has left none.
        if !(marks_spaces && step["pattern"]["String"] == " " && step["invert"] == false) {
            push_stages(step, &mut stages)?;
        }
    }

    // What each token stands for follows from the one part that respells the text.
    let of_stages = stages.iter().filter_map(|stage| match stage {
        Stage::ByteLevel => Some(Spelling::ByteLevel),
        Stage::Metaspace(_) => Some(Spelling::SentencePiece),
        _ => None,
    });
    let spellings: Vec<_> = of_stages
        .chain(marks_spaces.then_some(Spelling::SentencePiece))
        .chain(is_word_piece.then_some(Spelling::WordPiece))
        .collect();
    let [spelling] = spellings[..] else {
        let supported = "exactly one of ByteLevel, SentencePiece's sign for spaces and WordPiece";
        return Err(Error::unsupported("pre-tokenizer", &pre_tokenizer.to_string(), supported));
    };
    Ok(Pipeline { normalizers, stages, spelling })
}

/// A part of the pipeline is null, one step, or a `Sequence` with its steps under `key`.
pub(super) fn list<'v>(part: &'v Value, key: &str) -> Result<&'v [Value], Error> {
    match (part, &part[key]) {
        (Value::Null, _) => Ok(&[]),
        (_, Value::Array(steps)) if steps.len() > MAX_STEPS => Err(Error::InvalidTokenizer(
            format!("it has {} {key}, and the limit is {MAX_STEPS}", steps.len()),
        )),
        (_, Value::Array(steps)) => Ok(steps),
        _ => Ok(std::slice::from_ref(part)),
    }
}

fn read_normalizer(step: &Value) -> Result<NormalizerWrapper, Error> {
    match step["type"].as_str().unwrap_or_default() {
        "Prepend" if step["prepend"] == SPACE_SIGN => read(step),
        "Replace" if step["pattern"]["String"] == " " && step["content"] == SPACE_SIGN => {
            read(step)
        }
        name if NORMALIZERS.contains(&name) => read(step),
        _ => {
            let supported = NORMALIZERS.join(", ") + ", and SentencePiece's Prepend and Replace";
            Err(Error::unsupported("normalizer", &step.to_string(), &supported))
        }
    }
}

fn push_stages(step: &Value, stages: &mut Vec<Stage>) -> Result<(), Error> {
    let regex = step["pattern"]["Regex"].as_str();
    let stage = match (step["type"].as_str().unwrap_or_default(), regex) {
        ("ByteLevel", _) if step["add_prefix_space"] == false => {
            if step["use_regex"] != false {
                stages.push(Stage::split(GPT2)?);
            }
            Stage::ByteLevel
        }
        ("Metaspace", _) if step["replacement"] == SPACE_SIGN => Stage::Metaspace(read(step)?),
        ("Split", Some(regex)) if isolates(step, regex) => {
            stages.extend(Stage::splits(regex)?);
            return Ok(());
        }
        // As patterns, these two can be compared with the pre-tokenizers that GGUF has names for.
        ("Digits", _) if step["individual_digits"] == true => Stage::split(NUMERAL)?,
        ("Punctuation", _) if step["behavior"] == "Contiguous" => Stage::split(PUNCTUATION_RUN)?,
        ("Digits", _) => Stage::split(NUMBER)?,
        (name, _) if PRE_TOKENIZERS.contains(&name) => Stage::Library(read(step)?),
        _ => {
            let supported = PRE_TOKENIZERS.join(", ")
                + ", Digits, Metaspace, ByteLevel without a prefix space, and isolating Split";
            return Err(Error::unsupported("pre-tokenizer", &step.to_string(), &supported));
        }
    };
    stages.push(stage);
    Ok(())
}

/// Phi-4 and Granite drop what lies between the matches, which under their patterns is nothing.
fn isolates(split: &Value, regex: &str) -> bool {
    let drops_gaps = split["behavior"] == "Removed" && split["invert"] == true;
    split["behavior"] == "Isolated" || drops_gaps && GAPLESS.contains(&regex)
}

fn read<'v, T: Deserialize<'v>>(step: &'v Value) -> Result<T, Error> {
    T::deserialize(step).map_err(Error::invalid_tokenizer)
}
