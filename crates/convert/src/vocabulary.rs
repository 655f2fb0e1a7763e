//! The keys that describe a tokenizer, its special tokens and its template.

use std::borrow::Cow;
use std::path::Path;

use trefoil_gguf::Metadata;
use trefoil_load::{Checkpoint, LazyWeight, LoadOptions, Origin, Repair, Text, token_keys as keys};
use trefoil_text::{Amendments, Vocabulary};

use crate::ConvertError;
use crate::error::invalid;

pub(crate) fn describe(
    checkpoint: &Checkpoint<LazyWeight>,
    origin: &Origin,
    options: &LoadOptions,
    metadata: &mut Metadata,
) -> Result<(), ConvertError> {
    let text = &checkpoint.text;
    match (&options.tokenizer, origin) {
        (Some(path), _) | (None, Origin::Folder(path)) => {
            from_json(path, &text.amendments, checkpoint.vocabulary, metadata)?;
        }
        (None, Origin::Gguf(gguf)) => {
            for (key, value) in gguf.metadata().iter() {
                if key.starts_with("tokenizer.") {
                    metadata.set(key, value.clone());
                }
            }
            let names_split = |it: &&Repair| it.item == "pre-tokenizer" && it.used != Repair::GUESS;
            if let Some(repair) = checkpoint.repairs.iter().find(names_split) {
                metadata.set(keys::PRE_TOKENIZER, repair.used.as_str());
            }
            retype(&text.amendments.controls, metadata);
        }
    }
    for (key, id) in [(keys::BOS, text.bos), (keys::EOS, text.eos)] {
        if let Some(id) = id {
            metadata.set(key, id);
        }
    }
    metadata.set(keys::ADD_BOS, text.add_bos);
    if let Some(template) = &text.template {
        metadata.set(keys::TEMPLATE, template.as_str());
    }
    if let Some(template) = &text.tool_template {
        metadata.set(keys::TOOL_TEMPLATE, template.as_str());
    }
    set_ids(keys::SUPPRESSED, &text.suppressed_tokens, metadata);
    stop_tokens(text, metadata);
    if checkpoint.spec.pooling.is_some() {
        frame(text, metadata);
    }
    named_tokens(text, checkpoint.vocabulary, metadata);
    Ok(())
}

/// Writes what surrounds a text that is pooled.
fn frame(text: &Text, metadata: &mut Metadata) {
    metadata.set(keys::ADD_EOS, text.closing.is_some());
    if let Some(id) = text.closing {
        metadata.set(keys::EOS, id);
        metadata.set(keys::SEPARATOR, id);
    }
    if let Some(id) = text.tokenizer.token_id("[UNK]") {
        metadata.set(keys::UNKNOWN, id);
    }
    if let Some([before, between, after]) = &text.rerank_prompt {
        let template = format!("{before}{{query}}{between}{{document}}{after}");
        metadata.set(keys::RERANK_TEMPLATE, template.as_str());
    }
}

/// Gives mistyped markers the type of control tokens.
fn retype(controls: &[u32], metadata: &mut Metadata) {
    if let Ok(Some(mut types)) = metadata.get::<Vec<i32>>(keys::TOKEN_TYPES)
        && !types.is_empty()
        && !controls.is_empty()
    {
        controls.iter().for_each(|&id| types[id as usize] = keys::token_type::CONTROL);
        metadata.set(keys::TOKEN_TYPES, types);
    }
}

/// llama.cpp takes a list of ids only as `i32`.
fn set_ids(key: &str, ids: &[u32], metadata: &mut Metadata) {
    if !ids.is_empty() {
        metadata.set(key, ids.iter().flat_map(|&id| i32::try_from(id)).collect::<Vec<_>>());
    }
}

/// Writes the named tokens that the template uses.
fn named_tokens(text: &Text, rows: usize, metadata: &mut Metadata) {
    let template: String =
        [&text.template, &text.tool_template].into_iter().flatten().cloned().collect();
    for (name, token) in text.named_tokens.iter().filter(|(name, _)| template.contains(*name)) {
        let key = keys::NAMED_IDS.iter().find(|(standard, _)| standard == name);
        let id = text.tokenizer.token_id(token).filter(|&id| (id as usize) < rows);
        match key.zip(id) {
            Some((&(_, key), id)) => metadata.set(key, id),
            None => metadata.set(format!("{}{name}", keys::NAMED_PREFIX), token.as_str()),
        };
    }
}

fn from_json(
    path: &Path,
    amendments: &Amendments,
    rows: usize,
    metadata: &mut Metadata,
) -> Result<(), ConvertError> {
    let (path, json) = trefoil_load::read_tokenizer_json(path)?;
    let Vocabulary {
        model,
        pre,
        mut tokens,
        merges,
        mut scores,
        mut token_types,
        add_space_prefix,
        prepend_scheme,
        nfc,
        lowercase,
        strip_accents,
        lstrip,
        rstrip,
    } = Vocabulary::from_amended_json(&json, amendments).map_err(|cause| invalid(path, cause))?;
    // llama.cpp wants one token for each row of the embedding, which may have more or fewer.
    tokens.truncate(rows);
    tokens.extend((tokens.len()..rows).map(|id| format!("[PAD{id}]").into()));
    token_types.resize(rows, keys::token_type::UNUSED);

    let strings = |texts: Vec<Cow<str>>| texts.into_iter().map(Cow::into_owned).collect::<Vec<_>>();
    metadata.set(keys::MODEL, model);
    if let Some(pre) = pre {
        metadata.set(keys::PRE_TOKENIZER, pre);
        metadata.set(keys::NFC, nfc);
    }
    metadata.set(keys::TOKENS, strings(tokens));
    metadata.set(keys::TOKEN_TYPES, token_types);
    for (key, flag) in [(keys::LOWERCASE, lowercase), (keys::STRIP_ACCENTS, strip_accents)] {
        if let Some(flag) = flag {
            metadata.set(key, flag);
        }
    }
    if !scores.is_empty() {
        scores.resize(rows, f32::MIN);
        metadata.set(keys::SCORES, scores);
    } else if model != "bert" {
        metadata.set(keys::MERGES, strings(merges));
    }
    if let Some(add_space_prefix) = add_space_prefix {
        metadata.set(keys::ADD_SPACE_PREFIX, add_space_prefix);
    }
    if let Some(scheme) = prepend_scheme {
        metadata.set(keys::PREPEND_SCHEME, scheme);
    }
    // Written even if empty, since a Phi-3 file without them is taken to have Microsoft's flags.
    for (key, mut ids) in [(keys::LSTRIP, lstrip), (keys::RSTRIP, rstrip)] {
        ids.retain(|&id| (id as usize) < rows);
        if !ids.is_empty() || model == "llama" && key == keys::RSTRIP {
            metadata.set(key, ids);
        }
    }
    Ok(())
}

/// Names the stop tokens that engines would not know by their text, and Llama 3's end of turn,
/// which older ones do not.
fn stop_tokens(text: &Text, metadata: &mut Metadata) {
    let named = keys::MORE_STOPS.map(|key| metadata.get::<u32>(key).ok().flatten());
    let known_by_text = text.tokenizer.end_of_turn_ids();
    let end_of_turn = text.tokenizer.token_id("<|eot_id|>");
    let mut missing: Vec<_> = (text.stop_tokens.iter().copied())
        .filter(|&id| Some(id) != text.eos && !named.contains(&Some(id)))
        .filter(|&id| Some(id) == end_of_turn || !known_by_text.contains(&id))
        .collect();
    missing.sort_by_key(|&id| Some(id) != end_of_turn);
    let mut free_keys = keys::MORE_STOPS.into_iter().zip(named).filter(|(_, id)| id.is_none());
    for id in missing {
        match free_keys.next() {
            Some((key, _)) => _ = metadata.set(key, id),
            None => return set_ids(keys::STOP_LIST, &text.stop_tokens, metadata),
        }
    }
}
