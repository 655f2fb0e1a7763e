//! Edits to one place in a JSON document.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{FLOATS, integer, list, text};
use crate::{one_in, pick};

/// Walks down to a random value, and changes it. New keys and strings come from `words`.
pub fn edit(rng: &mut Rng, value: &mut Value, words: &[&str]) {
    match value {
        _ if one_in(rng, 25) => *value = any(rng, words),
        Value::Object(fields) if fields.is_empty() || one_in(rng, 8) => {
            fields.insert(pick(rng, words).to_owned(), any(rng, words));
        }
        Value::Object(fields) => {
            let key = fields.keys().nth(rng.usize(..fields.len())).unwrap().clone();
            match rng.u32(..20) {
                0 => _ = fields.remove(&key),
                1 => _ = fields.insert(text(rng, &key, words), fields[&key].clone()),
                _ => edit(rng, &mut fields[&key], words),
            }
        }
        Value::Array(items) if items.is_empty() => items.push(any(rng, words)),
        Value::Array(items) => list(rng, items, |rng, item| edit(rng, item, words)),
        Value::String(old) => *old = text(rng, old, words),
        Value::Number(old) => {
            *value = match old.as_u64() {
                Some(old) => integer(rng, old).into(),
                None => pick(rng, &FLOATS).into(),
            }
        }
        Value::Bool(flag) => *flag ^= true,
        Value::Null => *value = any(rng, words),
    }
}

fn any(rng: &mut Rng, words: &[&str]) -> Value {
    match rng.u32(..8) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 | 3 => integer(rng, 0).into(),
        4 => pick(rng, &FLOATS).into(),
        5 => json!([any(rng, words)]),
        6 => json!({pick(rng, words): any(rng, words)}),
        _ => pick(rng, words).into(),
    }
}
