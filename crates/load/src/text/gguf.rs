//! The tokenizer in a GGUF file.

use std::borrow::Cow;
use std::path::Path;

use trefoil_gguf::{Metadata, Strings};
use trefoil_model::SpecError;
use trefoil_text::{Tokenizer, Vocabulary};

use crate::error::At;
use crate::limits::{MAX_TOKENIZER_VALUES, MAX_TOKENS};
use crate::repairs::{Claims, STOP_KEYS};
use crate::{LoadError, LoadOptions, Problem, Text, text};

const MODEL: &str = "tokenizer.ggml.model";
const BOS: &str = "tokenizer.ggml.bos_token_id";
const EOS: &str = "tokenizer.ggml.eos_token_id";

/// Flags that change a text's tokens, in ways that we lack.
const UNSUPPORTED_FLAGS: [&str; 2] =
    ["tokenizer.ggml.normalizer.lowercase", "tokenizer.ggml.normalizer.strip_accents"];

/// The pre-tokenizers after which llama.cpp adds BOS, if the file does not say.
const ADDS_BOS: [&str; 4] = ["llama-bpe", "llama3", "llama-v3", "falcon3"];

pub(crate) fn text(
    metadata: &Metadata,
    file: &Path,
    claims: &Claims,
    options: &LoadOptions,
) -> Result<Text, LoadError> {
    let tokenizer = match &options.tokenizer {
        Some(path) => text::read_tokenizer(path)?,
        None => tokenizer(metadata, claims).at(file)?,
    };
    with_special_tokens(tokenizer, metadata, claims).at(file)
}

fn tokenizer(metadata: &Metadata, claims: &Claims) -> Result<Tokenizer, Problem> {
    for key in UNSUPPORTED_FLAGS {
        if metadata.get(key)? == Some(true) {
            return Err(SpecError::UnusedKey { key: key.into(), value: true.to_string() }.into());
        }
    }
    let model = match metadata.get(MODEL)? {
        None | Some("none" | "no_vocab") => return Err(Problem::NoTokenizer),
        Some(model) => model,
    };
    let merges = metadata.get::<Strings>("tokenizer.ggml.merges")?;
    let tokens = metadata.require::<Strings>("tokenizer.ggml.tokens")?;
    Problem::limit("tokens", tokens.len(), MAX_TOKENS)?;
    Problem::limit("merges", merges.as_ref().map_or(0, Strings::len), MAX_TOKENIZER_VALUES)?;
    let vocabulary = Vocabulary {
        model,
        pre: claims.pre_tokenizer,
        tokens: tokens.map(Cow::from).collect(),
        merges: merges.map(|merges| merges.map(Cow::from).collect()).unwrap_or_default(),
        scores: match model {
            "llama" => metadata.require("tokenizer.ggml.scores")?,
            _ => Vec::new(),
        },
        token_types: metadata.get("tokenizer.ggml.token_type")?.unwrap_or_default(),
        add_space_prefix: metadata.get("tokenizer.ggml.add_space_prefix")?,
    };
    Ok(Tokenizer::from_vocabulary(vocabulary)?)
}

fn with_special_tokens(
    tokenizer: Tokenizer,
    metadata: &Metadata,
    claims: &Claims,
) -> Result<Text, Problem> {
    let tokens = tokenizer.len();
    let id = |key: &str| match metadata.get::<u32>(key)? {
        Some(id) if id as usize >= tokens => {
            Err(Problem::SpecialId { key: key.into(), id, tokens })
        }
        id => Ok(id),
    };
    for key in STOP_KEYS {
        id(key)?;
    }
    let sentencepiece = metadata.get(MODEL)? == Some("llama");
    let usual = |name| tokenizer.token_id(name).filter(|_| sentencepiece);
    let bos = id(BOS)?.or(tokenizer.added_bos()).or_else(|| usual("<s>"));
    let eos = id(EOS)?.or_else(|| usual("</s>"));
    let add_bos = match metadata.get("tokenizer.ggml.add_bos_token")? {
        Some(true) if bos.is_none() => {
            return Err(trefoil_gguf::KeyError::Missing(BOS.into()).into());
        }
        Some(declared) => declared,
        None => {
            let by_kind = claims.pre_tokenizer.is_some_and(|pre| ADDS_BOS.contains(&pre));
            bos.is_some() && (sentencepiece || by_kind || tokenizer.added_bos().is_some())
        }
    };
    let declared = claims.stop_tokens.iter().copied().chain(eos).collect();
    Ok(Text {
        template: claims.template.filter(|source| !source.is_empty()).map(str::to_owned),
        bos,
        eos,
        add_bos,
        stop_tokens: text::stop_tokens(&tokenizer, declared),
        tokenizer,
    })
}
