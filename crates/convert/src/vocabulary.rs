//! The keys that describe a tokenizer, its special tokens and its template.

use std::borrow::Cow;
use std::path::Path;

use trefoil_gguf::Metadata;
use trefoil_load::{Checkpoint, LazyWeight, LoadOptions, Origin, Text};
use trefoil_text::Vocabulary;

use crate::ConvertError;
use crate::error::invalid;

const PRE_TOKENIZER: &str = "tokenizer.ggml.pre";
const TEMPLATE: &str = "tokenizer.chat_template";
/// Where stop tokens other than EOS go.
const STOP_KEYS: [&str; 2] = ["tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id"];
const UNUSED_TOKEN_TYPE: i32 = 5;

pub(crate) fn describe(
    checkpoint: &Checkpoint<LazyWeight>,
    origin: &Origin,
    options: &LoadOptions,
    metadata: &mut Metadata,
    notes: &mut Vec<String>,
) -> Result<(), ConvertError> {
    match (&options.tokenizer, origin) {
        (Some(path), _) | (None, Origin::Folder(path)) => {
            from_json(path, checkpoint.vocabulary, metadata)?;
        }
        (None, Origin::Gguf(gguf)) => {
            let keys = gguf.metadata().iter().filter(|(key, _)| key.starts_with("tokenizer."));
            keys.for_each(|(key, value)| _ = metadata.set(key, value.clone()));
            if let Some(repair) = checkpoint.repairs.iter().find(|it| it.item == "pre-tokenizer") {
                metadata.set(PRE_TOKENIZER, repair.used.as_str());
            }
        }
    }
    let text = &checkpoint.text;
    for (key, id) in [("bos", text.bos), ("eos", text.eos)] {
        if let Some(id) = id {
            metadata.set(format!("tokenizer.ggml.{key}_token_id"), id);
        }
    }
    metadata.set("tokenizer.ggml.add_bos_token", text.add_bos);
    if let Some(template) = &text.template {
        metadata.set(TEMPLATE, template.as_str());
    }
    stop_tokens(text, metadata, notes);
    Ok(())
}

fn from_json(path: &Path, rows: usize, metadata: &mut Metadata) -> Result<(), ConvertError> {
    let (path, json) = trefoil_load::read_tokenizer_json(path)?;
    let Vocabulary {
        model,
        pre,
        mut tokens,
        merges,
        mut scores,
        mut token_types,
        add_space_prefix,
    } = Vocabulary::from_json(&json).map_err(|cause| invalid(path, cause))?;
    // llama.cpp wants one token for each row of the embedding, which may have more or fewer.
    tokens.truncate(rows);
    tokens.extend((tokens.len()..rows).map(|id| format!("[PAD{id}]").into()));
    token_types.resize(rows, UNUSED_TOKEN_TYPE);

    let strings = |texts: Vec<Cow<str>>| texts.into_iter().map(Cow::into_owned).collect::<Vec<_>>();
    metadata.set("tokenizer.ggml.model", model);
    if let Some(pre) = pre {
        metadata.set(PRE_TOKENIZER, pre);
    }
    metadata.set("tokenizer.ggml.tokens", strings(tokens));
    metadata.set("tokenizer.ggml.token_type", token_types);
    if scores.is_empty() {
        metadata.set("tokenizer.ggml.merges", strings(merges));
    } else {
        scores.resize(rows, f32::MIN);
        metadata.set("tokenizer.ggml.scores", scores);
    }
    if let Some(add_space_prefix) = add_space_prefix {
        metadata.set("tokenizer.ggml.add_space_prefix", add_space_prefix);
    }
    Ok(())
}

/// Names the stop tokens that engines would not know by their text, and Llama 3's end of turn,
/// which older ones do not.
fn stop_tokens(text: &Text, metadata: &mut Metadata, notes: &mut Vec<String>) {
    let named = STOP_KEYS.map(|key| metadata.get::<u32>(key).ok().flatten());
    let known_by_text = text.tokenizer.end_of_turn_ids();
    let end_of_turn = text.tokenizer.token_id("<|eot_id|>");
    let mut missing: Vec<_> = (text.stop_tokens.iter().copied())
        .filter(|&id| Some(id) != text.eos && !named.contains(&Some(id)))
        .filter(|&id| Some(id) == end_of_turn || !known_by_text.contains(&id))
        .collect();
    missing.sort_by_key(|&id| Some(id) != end_of_turn);
    let mut free_keys = STOP_KEYS.into_iter().zip(named).filter(|(_, id)| id.is_none());
    for id in missing {
        match free_keys.next() {
            Some((key, _)) => _ = metadata.set(key, id),
            None => notes.push(format!("GGUF has no key left for the stop token {id}.")),
        }
    }
}
