//! The `tojson` filter of `transformers`, which is Python's `json.dumps`.
//!
//! Jinja's own escapes HTML and omits spaces, and models were not trained on that.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::limits::{self, MAX_VALUE_BYTES};
use super::printing::python_float;

const MAX_INDENT: usize = 64;

pub(super) fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?;
    if indent > Some(MAX_INDENT) {
        return Err(refusal(format!("the indent is over {MAX_INDENT}")));
    }
    let (comma, colon) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => {
            (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string())
        }
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let mut writer = Writer {
        json: String::new(),
        indent,
        comma,
        colon,
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")? == Some(true),
        sort_keys: options.get::<Option<bool>>("sort_keys")? == Some(true),
    };
    options.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.json)
}

fn refusal(why: String) -> Error {
    limits::refusal(format!("tojson: {why}"))
}

struct Writer {
    json: String,
    indent: Option<usize>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
    sort_keys: bool,
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        // Indents and separators can make a small value long.
        if self.json.len() > MAX_VALUE_BYTES {
            return Err(refusal(format!("the text has more than {MAX_VALUE_BYTES} bytes")));
        }
        match value.kind() {
            ValueKind::None => self.json.push_str("null"),
            ValueKind::Bool => write!(self.json, "{}", value.is_true())?,
            ValueKind::Number if value.is_integer() => write!(self.json, "{value}")?,
            ValueKind::Number => {
                self.json
                    .push_str(&python_float(value.clone().try_into()?).replace("inf", "Infinity"));
            }
            ValueKind::String => self.string(value.as_str().unwrap_or_default())?,
            ValueKind::Seq | ValueKind::Iterable => {
                self.items(['[', ']'], value.try_iter()?, depth, |this, item| {
                    this.value(item, depth + 1)
                })?;
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sort_keys {
                    keys.sort();
                }
                self.items(['{', '}'], keys, depth, |this, key| {
                    this.string(&key.to_string())?;
                    this.json.push_str(&this.colon);
                    this.value(&value.get_item(key)?, depth + 1)
                })?;
            }
            other => return Err(refusal(format!("{other} has no JSON form"))),
        }
        Ok(())
    }

    fn items(
        &mut self,
        [open, close]: [char; 2],
        items: impl IntoIterator<Item = Value>,
        depth: usize,
        write: impl Fn(&mut Self, &Value) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.json.push(open);
        let mut is_empty = true;
        for item in items {
            if !std::mem::take(&mut is_empty) {
                self.json.push_str(&self.comma);
            }
            self.new_line(depth + 1);
            write(self, &item)?;
        }
        if !is_empty {
            self.new_line(depth);
        }
        self.json.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = self.indent {
            self.json.push('\n');
            self.json.extend(std::iter::repeat_n(' ', indent * depth));
        }
    }

    fn string(&mut self, text: &str) -> std::fmt::Result {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return self.json.write_str(&quoted);
        }
        for c in quoted.chars() {
            if c <= '~' {
                self.json.push(c);
                continue;
            }
            for unit in c.encode_utf16(&mut [0; 2]) {
                write!(self.json, "\\u{unit:04x}")?;
            }
        }
        Ok(())
    }
}
