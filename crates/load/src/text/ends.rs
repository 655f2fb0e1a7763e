//! The tokens that end a reply, which files often mistype or leave unnamed.

use trefoil_text::{END_OF_TURN, Tokenizer, TurnMarkers};

use super::{Builder, sorted};
use crate::{LoadError, Repair, Text};

impl Text {
    /// Completes the stop tokens, and makes control tokens of mistyped markers and of `special`.
    /// `build` makes the tokenizer again, which only a file with such a fault pays for.
    pub(super) fn with_repaired_tokens(
        mut self,
        special: Vec<u32>,
        build: Builder,
    ) -> Result<Self, LoadError> {
        // A template that fails is reported when a chat needs it.
        let template = self.template.as_ref().and_then(|source| self.compile(source).ok());
        let markers = template.and_then(|template| template.turn_markers(&self.tokenizer));
        self.stop_tokens.extend(markers.as_ref().map(|markers| markers.end));

        let mut mistyped = sorted([special, suspects(&self.tokenizer, markers)].concat());
        mistyped.retain(|&id| !self.tokenizer.is_special(id));
        if !mistyped.is_empty() {
            let names: Vec<_> = mistyped.iter().map(|&id| self.name_of(Some(id))).collect();
            let names = trefoil_text::one_line(&names.join(" "));
            self.repairs.push(Repair {
                item: "token types",
                found: format!("text for {names}"),
                used: "control tokens".into(),
            });
            self.amendments.controls = mistyped;
            self.tokenizer = build(&self.amendments)?;
        }

        self.stop_tokens.extend(self.tokenizer.end_of_turn_ids());
        // Some gpt-oss files name `<|end|>`, which only parts the thought from the answer.
        let parting =
            self.tokenizer.token_id("<|end|>").filter(|&id| self.tokenizer.is_structure(id));
        self.stop_tokens.retain(|&id| Some(id) != parting);
        self.stop_tokens.extend(self.eos);
        self.stop_tokens = sorted(self.stop_tokens);
        Ok(self)
    }
}

/// The tokens that must be control tokens, whatever the file says.
fn suspects(tokenizer: &Tokenizer, markers: Option<TurnMarkers>) -> Vec<u32> {
    // Names such as `</s>` are also HTML, and count only if the template says so.
    let known = END_OF_TURN.iter().filter(|name| name.contains(['|', '｜', '_']));
    let known = known.filter_map(|name| tokenizer.token_id(name));
    match markers {
        Some(markers) if tokenizer.is_special(markers.end) => Vec::new(),
        // A file that mistypes the end of a turn does the same to other markers.
        Some(TurnMarkers { end, all }) => known.chain(all).chain([end]).collect(),
        None => known.collect(),
    }
}
