//! The tokens that a folder lists outside `tokenizer.json`, taken as transformers takes them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use trefoil_model::{Keys, SpecError};
use trefoil_text::{AddedToken, Tokenizer, is_tag};

use crate::error::At;
use crate::{LoadError, files};

pub(super) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const DECODER: &str = "added_tokens_decoder";
/// Each holds a list of tokens, or tokens by their names.
const GROUPS: [&str; 3] =
    ["additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens"];

#[derive(Default)]
pub(super) struct Listed {
    /// Tokens by their ids.
    pub(super) added: Vec<(u32, AddedToken)>,
    /// The texts of `pad_token` and the like.
    pub(super) named: BTreeMap<String, String>,
    /// Special tokens without a name.
    unnamed: Vec<String>,
    /// The files that may name BOS and EOS. The last to do so decides.
    sources: Vec<(PathBuf, Keys)>,
}

impl Listed {
    /// `config` is the folder's `tokenizer_config.json`.
    pub(super) fn read(folder: &Path, config: &Keys) -> Result<Self, LoadError> {
        let mut this = Self::default();
        let mut config = config.clone();
        let path = folder.join(TOKENIZER_CONFIG);
        let decoder = config.take_as(DECODER, "an object of tokens by their ids", |value| {
            let entries = value.as_object()?.iter().map(|(id, token)| {
                Some((id.parse().ok()?, serde_json::from_value(token.clone()).ok()?))
            });
            entries.collect()
        });
        let decoder = decoder.at(&path)?;
        this.take_names(path, config);
        if let Some(added) = decoder {
            return Ok(Self { added, ..this });
        }

        // Folders from before that key have two files in its place.
        let path = folder.join("special_tokens_map.json");
        let map = files::read_optional_keys(&path)?;
        this.take_names(path, map);
        let path = folder.join("added_tokens.json");
        let ids = files::read_optional_keys(&path)?;
        for (text, value) in ids.iter() {
            let id = value.as_u64().and_then(|id| id.try_into().ok());
            let id = id.ok_or_else(|| ids.unusable(text, value, "a token id")).at(&path)?;
            let is_special = this.special().any(|special| special == text);
            this.added.push((id, AddedToken::unless_listed(text.clone(), is_special)));
        }
        Ok(this)
    }

    fn take_names(&mut self, path: PathBuf, keys: Keys) {
        let groups = GROUPS.iter().filter_map(|group| keys.peek(group));
        let lists = groups.clone().filter_map(Value::as_array).flatten();
        self.unnamed.extend(lists.filter_map(text_of).map(str::to_owned));
        let own = keys.iter().filter(|(key, _)| key.ends_with("_token"));
        for (name, token) in own.chain(groups.filter_map(Value::as_object).flatten()) {
            self.named.extend(text_of(token).map(|text| (name.clone(), text.to_owned())));
        }
        self.sources.push((path, keys));
    }

    fn special(&self) -> impl Iterator<Item = &String> {
        self.named.values().chain(&self.unnamed)
    }

    /// The special tokens that `tokenizer.json` has only as ordinary ones.
    pub(super) fn ordinary_special_ids(&self, tokenizer: &Tokenizer) -> Vec<u32> {
        let ids = self.special().filter(|it| is_tag(it)).filter_map(|it| tokenizer.token_id(it));
        ids.filter(|&id| tokenizer.is_ordinary(id)).collect()
    }

    /// Takes `bos_token` or `eos_token`: its id in each file that names it.
    pub(super) fn take_ids(
        &mut self,
        key: &str,
        tokenizer: &Tokenizer,
    ) -> Result<Vec<u32>, LoadError> {
        self.named.remove(key);
        let mut ids = Vec::new();
        for (path, keys) in &mut self.sources {
            match token_id(keys, key, tokenizer) {
                // The older file is often left over from another model.
                Err(_) if !path.ends_with(TOKENIZER_CONFIG) => {}
                id => ids.extend(id.at(path)?),
            }
        }
        Ok(ids)
    }
}

/// A token is given as its text, or as an object with that `content`.
fn text_of(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

fn token_id(keys: &mut Keys, key: &str, tokenizer: &Tokenizer) -> Result<Option<u32>, SpecError> {
    let id = keys.take_as(key, "a token of the vocabulary", |value| match text_of(value)? {
        "" => Some(None),
        name => tokenizer.token_id(name).map(Some),
    });
    Ok(id?.flatten())
}
