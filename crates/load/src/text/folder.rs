//! A folder's tokenizer, template and special tokens, which are spread over seven files.

use std::path::Path;

use serde_json::Value;
use trefoil_model::{Keys, SpecError};
use trefoil_text::Amendments;

use super::named::{Listed, TOKENIZER_CONFIG};
use super::{TOKENIZER_FILE, json_builder, known_ids, sorted};
use crate::error::At;
use crate::files::{self, CONFIG, GENERATION_CONFIG, is_listed, regular};
use crate::limits::MAX_CONFIG_BYTES;
use crate::{LoadError, LoadOptions, Problem, Text};

pub(crate) fn load_text(folder: &Path, options: &LoadOptions) -> Result<Text, LoadError> {
    let build = match &options.tokenizer {
        Some(path) => json_builder(path)?,
        None if is_listed(&folder.join(TOKENIZER_FILE)) => json_builder(folder)?,
        None if is_listed(&folder.join("tokenizer.model")) => {
            return Err(Problem::OnlySentencePiece.at(folder));
        }
        None => return Err(Problem::NoTokenizer.at(folder)),
    };
    let config_path = folder.join(CONFIG);
    let config = files::read_optional_keys(&config_path)?;
    let generation_path = folder.join(GENERATION_CONFIG);
    let mut generation = files::read_optional_keys(&generation_path)?;
    let suppressed = generation.ids("suppress_tokens").at(&generation_path)?;
    let path = folder.join(TOKENIZER_CONFIG);
    let mut keys = files::read_optional_keys(&path)?;
    let mut listed = Listed::read(folder, &keys)?;

    let mut amendments = Amendments::default();
    if options.tokenizer.is_none() {
        amendments.added = std::mem::take(&mut listed.added);
        amendments.added.retain(|&(id, _)| rows(&config).is_none_or(|rows| u64::from(id) < rows));
    }
    let tokenizer = build(&amendments)?;

    let mut starts = Vec::new();
    let mut ends = Vec::new();
    for (path, mut keys) in [(config_path, config), (generation_path, generation)] {
        for (key, found) in [("bos_token_id", &mut starts), ("eos_token_id", &mut ends)] {
            let ids = keys.ids(key).at(&path)?;
            found.extend(known_ids(key, ids, tokenizer.len()).at(&path)?);
        }
    }
    let special = listed.ordinary_special_ids(&tokenizer);
    let bos = listed.take_ids("bos_token", &tokenizer)?.pop();
    let bos = tokenizer.added_bos().or(bos).or(starts.first().copied());
    let named_ends = listed.take_ids("eos_token", &tokenizer)?;
    let eos = named_ends.last().or(ends.first()).copied();
    let add_bos = match keys.flag("add_bos_token").at(&path)? {
        Some(true) if bos.is_none() => return Err(keys.missing("bos_token")).at(&path),
        Some(declared) => declared,
        None => tokenizer.added_bos().is_some(),
    };
    let closing = tokenizer
        .added_eos()
        .or(eos.filter(|_| keys.peek("add_eos_token").is_some_and(|it| it == true)));
    let tool_template = match template_file(folder, "additional_chat_templates/tool_use.jinja")? {
        None => keys.peek("chat_template").and_then(|list| named_template(list, "tool_use")),
        own_file => own_file,
    };
    let template = match template_file(folder, "chat_template.jinja")? {
        None => listed_template(&mut keys).at(&path)?,
        own_file => own_file,
    };
    let text = Text {
        tokenizer,
        template: template.filter(|source| !source.is_empty()),
        tool_template: tool_template.filter(|source| !source.is_empty()),
        bos,
        eos,
        add_bos,
        closing,
        rerank_prompt: None,
        stop_tokens: [ends, named_ends].concat(),
        suppressed_tokens: sorted(suppressed),
        named_tokens: listed.named,
        amendments,
        repairs: Vec::new(),
    };
    text.with_repaired_tokens(special, build)
}

/// The rows of the embedding. A token that is listed beyond them can be neither read nor written.
fn rows(config: &Keys) -> Option<u64> {
    let nested = config.peek("text_config").and_then(|text| text.get("vocab_size"));
    nested.or(config.peek("vocab_size"))?.as_u64()
}

fn template_file(folder: &Path, name: &str) -> Result<Option<String>, LoadError> {
    let path = folder.join(name);
    is_listed(&path)
        .then(|| Ok(trefoil_files::read_text(regular(&path)?, MAX_CONFIG_BYTES)?))
        .transpose()
}

fn listed_template(keys: &mut Keys) -> Result<Option<String>, SpecError> {
    let wanted = "a string, or a list with a template named \"default\"";
    keys.take_as("chat_template", wanted, |value| {
        value.as_str().map(str::to_owned).or_else(|| named_template(value, "default"))
    })
}

fn named_template(list: &Value, name: &str) -> Option<String> {
    list.as_array()?.iter().find(|item| item["name"] == name)?["template"]
        .as_str()
        .map(str::to_owned)
}
