//! A folder's tokenizer, template and special tokens, which are spread over five files.

use std::path::Path;

use serde_json::Value;
use trefoil_text::Tokenizer;

use crate::error::At;
use crate::files::{self, CONFIG, GENERATION_CONFIG, is_listed, regular};
use crate::limits::MAX_CONFIG_BYTES;
use crate::text::{self, TOKENIZER_FILE};
use crate::{LoadError, LoadOptions, Problem, Text};
use trefoil_model::{Keys, SpecError};

pub(crate) fn load_text(folder: &Path, options: &LoadOptions) -> Result<Text, LoadError> {
    let tokenizer = match &options.tokenizer {
        Some(path) => text::read_tokenizer(path)?,
        None if is_listed(&folder.join(TOKENIZER_FILE)) => text::read_tokenizer(folder)?,
        None if is_listed(&folder.join("tokenizer.model")) => {
            return Err(Problem::OnlySentencePiece.at(folder));
        }
        None => return Err(Problem::NoTokenizer.at(folder)),
    };

    let mut starts = Vec::new();
    let mut ends = Vec::new();
    for path in [CONFIG, GENERATION_CONFIG].map(|name| folder.join(name)) {
        let mut keys = files::read_optional_keys(&path)?;
        starts.extend(text::special_ids(&mut keys, "bos_token_id", tokenizer.len()).at(&path)?);
        ends.extend(text::special_ids(&mut keys, "eos_token_id", tokenizer.len()).at(&path)?);
    }

    let path = folder.join("tokenizer_config.json");
    let mut keys = files::read_optional_keys(&path)?;
    let bos = named_token(&mut keys, "bos_token", &tokenizer).at(&path)?;
    let bos = tokenizer.added_bos().or(bos).or(starts.first().copied());
    let eos = named_token(&mut keys, "eos_token", &tokenizer).at(&path)?.or(ends.first().copied());
    ends.extend(eos);
    let add_bos = match keys.flag("add_bos_token").at(&path)? {
        Some(true) if bos.is_none() => return Err(keys.missing("bos_token")).at(&path),
        Some(declared) => declared,
        None => tokenizer.added_bos().is_some(),
    };
    let template = match folder.join("chat_template.jinja") {
        own_file if is_listed(&own_file) => {
            Some(trefoil_files::read_text(regular(&own_file)?, MAX_CONFIG_BYTES)?)
        }
        _ => listed_template(&mut keys).at(&path)?,
    };
    Ok(Text {
        template: template.filter(|source| !source.is_empty()),
        bos,
        eos,
        add_bos,
        stop_tokens: text::stop_tokens(&tokenizer, ends),
        tokenizer,
    })
}

/// A token that is given as its text, or as an object with that `content`.
fn named_token(
    keys: &mut Keys,
    key: &str,
    tokenizer: &Tokenizer,
) -> Result<Option<u32>, SpecError> {
    let id = keys.take_as(key, "a token of the vocabulary", |value| {
        match value.get("content").unwrap_or(value).as_str()? {
            "" => Some(None),
            name => tokenizer.token_id(name).map(Some),
        }
    });
    Ok(id?.flatten())
}

fn listed_template(keys: &mut Keys) -> Result<Option<String>, SpecError> {
    let wanted = "a string, or a list with a template named \"default\"";
    keys.take_as("chat_template", wanted, |value| {
        let source = match value {
            Value::Array(list) => &list.iter().find(|item| item["name"] == "default")?["template"],
            single => single,
        };
        source.as_str().map(str::to_owned)
    })
}
