//! The tokenizer in a GGUF file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use trefoil_gguf::{Array, KeyError, Metadata, Strings, Value};
use trefoil_model::SpecError;
use trefoil_text::{Amendments, Tokenizer, Vocabulary, is_tag};

use super::keys::token_type;
use super::{Builder, json_builder, keys, known_ids, sorted};
use crate::error::At;
use crate::limits::{MAX_TOKENIZER_VALUES, MAX_TOKENS};
use crate::repairs::{Claims, UNKNOWN_SPLIT};
use crate::{LoadError, LoadOptions, Problem, Repair, Text};

pub(crate) fn text(
    metadata: &Metadata,
    file: &Path,
    claims: &Claims,
    options: &LoadOptions,
) -> Result<Text, LoadError> {
    let mut repairs = Vec::new();
    let build: Builder = match &options.tokenizer {
        Some(path) => json_builder(path)?,
        None => {
            let vocabulary = vocabulary(metadata, claims).at(file)?;
            if vocabulary.model == "gpt2" && vocabulary.pre == Some(UNKNOWN_SPLIT) {
                repairs.push(Repair::guessed_split(claims.pre_tokenizer));
            }
            Box::new(move |amendments| {
                Tokenizer::from_amended_vocabulary(&vocabulary, amendments).at(file)
            })
        }
    };
    let tokenizer = build(&Amendments::default())?;
    let text = with_special_tokens(tokenizer, metadata, claims, repairs).at(file)?;
    text.with_repaired_tokens(Vec::new(), build)
}

/// A key's token id. -1 stands for none, in a signed type or an unsigned one.
pub(crate) fn token_id(metadata: &Metadata, key: &str) -> Result<Option<u32>, KeyError> {
    match metadata.value(key).and_then(Value::as_integer) {
        Some(-1 | 0xFFFF_FFFF) => Ok(None),
        _ => metadata.get(key),
    }
}

/// A key's list of token ids, without those that stand for none.
fn token_ids(metadata: &Metadata, key: &str) -> Result<Vec<u32>, Problem> {
    Problem::limit("token ids", metadata.get(key)?.map_or(0, Array::len), MAX_TOKENS)?;
    let ids = metadata.get::<Vec<i64>>(key)?.unwrap_or_default();
    Ok(ids.into_iter().filter_map(|id| id.try_into().ok()).filter(|&id| id != u32::MAX).collect())
}

fn vocabulary<'a>(metadata: &'a Metadata, claims: &Claims<'a>) -> Result<Vocabulary<'a>, Problem> {
    let model = match metadata.get(keys::MODEL)? {
        None | Some("none" | "no_vocab") => return Err(Problem::NoTokenizer),
        Some(model) => model,
    };
    for key in [keys::LOWERCASE, keys::STRIP_ACCENTS] {
        if model != "bert" && metadata.get(key)? == Some(true) {
            return Err(SpecError::UnusedKey { key: key.into(), value: true.to_string() }.into());
        }
    }
    let merges = metadata.get::<Strings>(keys::MERGES)?;
    let tokens = metadata.require::<Strings>(keys::TOKENS)?;
    Problem::limit("tokens", tokens.len(), MAX_TOKENS)?;
    Problem::limit("merges", merges.as_ref().map_or(0, Strings::len), MAX_TOKENIZER_VALUES)?;
    let architecture = metadata.get::<&str>("general.architecture")?.unwrap_or_default();
    let is_qwen35 = architecture.starts_with("qwen35") && claims.pre_tokenizer == Some("qwen35");
    let mut vocabulary = Vocabulary {
        model,
        pre: claims.pre_tokenizer.or(Some(UNKNOWN_SPLIT)),
        tokens: tokens.map(Cow::from).collect(),
        merges: merges.map(|merges| merges.map(Cow::from).collect()).unwrap_or_default(),
        scores: match model {
            "llama" => metadata.require(keys::SCORES)?,
            _ => Vec::new(),
        },
        token_types: metadata.get(keys::TOKEN_TYPES)?.unwrap_or_default(),
        add_space_prefix: metadata.get(keys::ADD_SPACE_PREFIX)?,
        prepend_scheme: metadata.get(keys::PREPEND_SCHEME)?,
        // Qwen3.5 composes its text, though its older files do not say so.
        nfc: metadata.get(keys::NFC)?.unwrap_or(is_qwen35),
        lowercase: metadata.get(keys::LOWERCASE)?,
        strip_accents: metadata.get(keys::STRIP_ACCENTS)?,
        lstrip: token_ids(metadata, keys::LSTRIP)?,
        rstrip: token_ids(metadata, keys::RSTRIP)?,
    };
    if model == "llama" && is_phi3(metadata) && metadata.value(keys::RSTRIP).is_none() {
        vocabulary.rstrip = phi3_markers(&vocabulary);
    }
    if model == "llama" && claims.is_bitnet_embedding {
        merge_runs_of_spaces(&mut vocabulary);
    }
    Ok(vocabulary)
}

/// BitNet-embedding's converter types Gemma's `▁▁` as an added token. No text is spelled so, and
/// it is merges that make it, before all others.
fn merge_runs_of_spaces(vocabulary: &mut Vocabulary) {
    let Vocabulary { tokens, token_types, scores, .. } = vocabulary;
    for ((text, kind), score) in tokens.iter().zip(token_types).zip(scores) {
        if *kind == token_type::ADDED && text.chars().all(|it| it == '▁') {
            *kind = token_type::NORMAL;
            *score = f32::MAX;
        }
    }
}

/// Some Phi-3 files have Llama's architecture, and llama.cpp goes by the name alone.
fn is_phi3(metadata: &Metadata) -> bool {
    ["general.architecture", "general.name"].iter().any(|key| {
        let name = metadata.get::<&str>(key).ok().flatten().unwrap_or_default().to_lowercase();
        name.contains("phi3") || name.contains("phi-3")
    })
}

/// Phi-3's markers swallow the line break that its template puts after them. GGUF has no key for it.
fn phi3_markers(vocabulary: &Vocabulary) -> Vec<u32> {
    let is_marker = |text: &str, kind: i32| {
        matches!(kind, token_type::CONTROL | token_type::ADDED)
            && is_tag(text)
            && !matches!(text, "<unk>" | "<s>" | "<|endoftext|>")
    };
    let typed = vocabulary.tokens.iter().zip(&vocabulary.token_types);
    (0..).zip(typed).filter(|&(_, (text, &kind))| is_marker(text, kind)).map(|(id, _)| id).collect()
}

fn with_special_tokens(
    tokenizer: Tokenizer,
    metadata: &Metadata,
    claims: &Claims,
    mut repairs: Vec<Repair>,
) -> Result<Text, Problem> {
    let tokens = tokenizer.len();
    let id = |key: &str| -> Result<_, Problem> {
        Ok(known_ids(key, Vec::from_iter(token_id(metadata, key)?), tokens)?.pop())
    };
    for key in keys::MORE_STOPS {
        id(key)?;
    }
    let model = metadata.get(keys::MODEL)?.unwrap_or_default();
    let usual = |llama, gemma, bert| match model {
        "llama" => tokenizer.token_id(llama),
        "gemma4" => tokenizer.token_id(gemma),
        "bert" => tokenizer.token_id(bert),
        _ => None,
    };
    let bos = id(keys::BOS)?.or(tokenizer.added_bos()).or_else(|| usual("<s>", "<bos>", "[CLS]"));
    let eos = id(keys::EOS)?.or_else(|| usual("</s>", "<eos>", "[SEP]"));
    let closing = match model {
        "bert" => id(keys::SEPARATOR)?.or(eos),
        _ => eos.filter(|_| matches!(metadata.get(keys::ADD_EOS), Ok(Some(true)))),
    };
    let add_bos = match metadata.get(keys::ADD_BOS)? {
        _ if model == "bert" => true,
        Some(true) if bos.is_none() && metadata.value(keys::BOS).is_none() => {
            return Err(KeyError::Missing(keys::BOS.into()).into());
        }
        // The first Gemma 4 files were converted so, and write nonsense without it.
        Some(false) if model == "gemma4" => {
            repairs.push(Repair { item: "BOS", found: "not to add it".into(), used: "it".into() });
            true
        }
        Some(declared) => declared,
        None => {
            Vocabulary::adds_bos(model, claims.pre_tokenizer) || tokenizer.added_bos().is_some()
        }
    };
    let listed = known_ids(keys::STOP_LIST, token_ids(metadata, keys::STOP_LIST)?, tokens)?;
    Ok(Text {
        template: claims.template.filter(|source| !source.is_empty()).map(str::to_owned),
        tool_template: metadata
            .get::<&str>(keys::TOOL_TEMPLATE)?
            .filter(|it| !it.is_empty())
            .map(str::to_owned),
        bos,
        eos,
        add_bos: add_bos && bos.is_some(),
        closing,
        rerank_prompt: metadata.get(keys::RERANK_TEMPLATE)?.map(rerank_prompt).transpose()?,
        stop_tokens: [&claims.stop_tokens[..], &listed].concat(),
        suppressed_tokens: sorted(token_ids(metadata, keys::SUPPRESSED)?),
        named_tokens: named_tokens(&tokenizer, metadata)?,
        amendments: Amendments::default(),
        repairs,
        tokenizer,
    })
}

fn rerank_prompt(template: &str) -> Result<[String; 3], KeyError> {
    let parts = template.split_once("{query}").and_then(|(before, rest)| {
        let (between, after) = rest.split_once("{document}")?;
        Some([before, between, after].map(str::to_owned))
    });
    parts.ok_or_else(|| KeyError::Unusable {
        key: keys::RERANK_TEMPLATE.into(),
        problem: "must hold {query}, and after it {document}".into(),
    })
}

/// Only a template can need these, so an id that is no token leaves its name undefined.
fn named_tokens(
    tokenizer: &Tokenizer,
    metadata: &Metadata,
) -> Result<BTreeMap<String, String>, KeyError> {
    let mut named = BTreeMap::new();
    for (name, key) in keys::NAMED_IDS {
        let id = token_id(metadata, key).ok().flatten();
        let text = id.map(|id| tokenizer.token_bytes(id)).filter(|text| !text.is_empty());
        named.extend(text.map(|text| (name.to_owned(), String::from_utf8_lossy(text).into())));
    }
    for (key, _) in metadata.iter() {
        if let Some(name) = key.strip_prefix(keys::NAMED_PREFIX) {
            named.insert(name.to_owned(), metadata.require::<&str>(key)?.to_owned());
        }
    }
    Ok(named)
}
