//! What is measured, tidied and checked of a constraint before llguidance sees it.

use std::ops::Range;

use serde_json::{Deserializer, Value};

use super::refusal::refused;
use super::{numbers, schema};
use crate::types::{Constraint, Result};

/// llguidance recurses for each link in a chain of rules or `$ref`s, so the stack that it needs
/// grows with the source. These suffice in an unoptimised build, and are mostly never touched.
const BASE_STACK: usize = 8 << 20;
const STACK_PER_JSON_BYTE: usize = 1 << 10;
const STACK_PER_LARK_BYTE: usize = 8 << 10;

/// The stack that compiling may take. A constraint that is too long is refused.
pub(super) fn stack_for(constraint: &Constraint) -> Result<usize> {
    let (json_bytes, lark_bytes) = match constraint {
        Constraint::JsonSchema(schema) => (check_length(&schema.to_string())?, 0),
        Constraint::Lark(grammar) => {
            let bytes = check_length(grammar)?;
            let json_bytes = schemas_in(grammar).map(|(_, range)| range.len()).sum();
            (json_bytes, bytes - json_bytes)
        }
    };
    let for_lark = lark_bytes.saturating_mul(STACK_PER_LARK_BYTE);
    Ok(for_lark.saturating_add(BASE_STACK + json_bytes * STACK_PER_JSON_BYTE))
}

fn check_length(source: &str) -> Result<usize> {
    match (source.len(), Constraint::MAX_BYTES) {
        (bytes, limit) if bytes <= limit => Ok(bytes),
        (bytes, limit) => Err(refused(format!("it has {bytes} bytes, over the limit of {limit}"))),
    }
}

/// With each schema in the form that llguidance takes. One that it would get wrong is refused.
pub(super) fn tidied(constraint: &Constraint) -> Result<Constraint> {
    let tidy = |mut schema: Value| {
        schema::tidy(&mut schema);
        numbers::check(&schema).map_err(refused).map(|()| schema)
    };
    match constraint {
        Constraint::JsonSchema(schema) => tidy(schema.clone()).map(Constraint::JsonSchema),
        Constraint::Lark(grammar) => {
            let mut tidied = String::new();
            let mut start = 0;
            for (schema, range) in schemas_in(grammar) {
                let tidy = tidy(schema.clone())?;
                // Left as it is spelled, since `%json` may also be in one of the grammar's strings.
                if tidy != schema {
                    tidied += &format!("{} {tidy}", &grammar[start..range.start]);
                    start = range.end;
                }
            }
            Ok(Constraint::Lark(tidied + &grammar[start..]))
        }
    }
}

pub(super) fn schemas(constraint: &Constraint) -> Vec<Value> {
    match constraint {
        Constraint::JsonSchema(schema) => vec![schema.clone()],
        Constraint::Lark(grammar) => schemas_in(grammar).map(|(schema, _)| schema).collect(),
    }
}

/// The schemas that a grammar holds, each with its place. One that does not parse is left for
/// llguidance to refuse.
fn schemas_in(grammar: &str) -> impl Iterator<Item = (Value, Range<usize>)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        loop {
            start += grammar[start..].find("%json")? + "%json".len();
            let mut values = Deserializer::from_str(&grammar[start..]).into_iter();
            if let Some(Ok(schema)) = values.next() {
                let range = start..start + values.byte_offset();
                start = range.end;
                return Some((schema, range));
            }
        }
    })
}
