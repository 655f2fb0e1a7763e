//! Writing a grammar in llguidance's dialect of Lark.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::Tokenizer;

/// Collects rules. Each method returns an expression.
pub(super) struct Lark<'a> {
    tokenizer: &'a Tokenizer,
    pub(super) rules: String,
    count: usize,
}

impl<'a> Lark<'a> {
    pub(super) fn new(tokenizer: &'a Tokenizer) -> Self {
        Self { tokenizer, rules: String::new(), count: 0 }
    }

    pub(super) fn rule(&mut self, attributes: &str, body: &str) -> String {
        self.count += 1;
        let _ = writeln!(self.rules, "r{}{attributes}: {body}", self.count);
        format!("r{}", self.count)
    }

    /// JSON that fits `schema`, spaced as models were taught to write their calls.
    pub(super) fn json(&mut self, schema: &Value) -> String {
        let mut schema = schema.clone();
        if let Some(keywords) = schema.as_object_mut() {
            let style = json!({
                "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": ",
            });
            keywords.insert("x-guidance".to_owned(), style);
        }
        self.rule("", &format!("%json {schema}"))
    }

    /// Exactly this text. A grammar knows a hidden control token only by its id.
    pub(super) fn literal(&self, text: &str) -> String {
        let quoted =
            |text: &str| if text.is_empty() { String::new() } else { json!(text).to_string() };
        let mut expression = String::new();
        let mut start = 0;
        for control in self.tokenizer.find_controls(text) {
            if self.tokenizer.is_hidden(control.id) {
                let before = quoted(&text[start..control.range.start]);
                let _ = write!(expression, "{before} <[{}]> ", control.id);
                start = control.range.end;
            }
        }
        expression + &quoted(&text[start..])
    }

    pub(super) fn one_of(&self, texts: impl Iterator<Item = String>) -> String {
        format!("({})", texts.map(|text| self.literal(&text)).collect::<Vec<_>>().join(" | "))
    }

    /// Any text up to the first `tag`, and that: as its token, or spelled out.
    pub(super) fn text_until(&mut self, tag: &str) -> String {
        let spelled = json!(tag).to_string();
        let lazy = self.rule("[lazy]", &format!("TEXT {spelled}"));
        match self.literal(tag) {
            token if token == spelled => lazy,
            token => format!("({lazy} | TEXT? {token})"),
        }
    }
}
