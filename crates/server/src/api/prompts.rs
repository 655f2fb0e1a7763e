//! A field that holds a text, token ids, or a list of either.

use serde::Deserialize;
use trefoil::Prompt;

#[derive(Deserialize)]
#[serde(untagged, expecting = "invalid type: expected a string, token ids, or a list of either")]
pub(super) enum Prompts {
    One(TextOrIds),
    Many(Vec<TextOrIds>),
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum TextOrIds {
    Text(String),
    Ids(Vec<u32>),
}

impl From<Prompts> for Vec<Prompt> {
    fn from(prompts: Prompts) -> Self {
        let prompts = match prompts {
            Prompts::One(prompt) => vec![prompt],
            Prompts::Many(prompts) => prompts,
        };
        let prompts = prompts.into_iter().map(|prompt| match prompt {
            TextOrIds::Text(text) => Prompt::Text(text),
            TextOrIds::Ids(ids) => Prompt::Ids(ids),
        });
        prompts.collect()
    }
}
