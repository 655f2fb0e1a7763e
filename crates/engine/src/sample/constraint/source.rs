//! What is checked and measured of a constraint before llguidance sees it.

use serde_json::{Deserializer, Value};

use super::numbers;
use super::refusal::refused;
use crate::types::{Constraint, Result};

/// llguidance recurses for each link in a chain of rules or `$ref`s, so the stack that it needs
/// grows with the source. These suffice in an unoptimised build, and are mostly never touched.
const BASE_STACK: usize = 8 << 20;
const STACK_PER_JSON_BYTE: usize = 1 << 10;
const STACK_PER_LARK_BYTE: usize = 8 << 10;

/// Refuses what llguidance would get wrong, and returns the stack that compiling the rest may take.
pub(super) fn check(constraint: &Constraint) -> Result<usize> {
    let mut json_bytes = 0;
    let mut lark_bytes = 0;
    match constraint {
        Constraint::JsonSchema(schema) => {
            json_bytes = check_length(&schema.to_string())?;
            numbers::check(schema)?;
        }
        Constraint::Lark(grammar) => {
            lark_bytes = check_length(grammar)?;
            for (schema, bytes) in schemas_in(grammar) {
                json_bytes += bytes;
                lark_bytes -= bytes;
                numbers::check(&schema)?;
            }
        }
    }
    let for_lark = lark_bytes.saturating_mul(STACK_PER_LARK_BYTE);
    Ok(for_lark.saturating_add(BASE_STACK + json_bytes * STACK_PER_JSON_BYTE))
}

fn check_length(source: &str) -> Result<usize> {
    match (source.len(), Constraint::MAX_BYTES) {
        (bytes, limit) if bytes <= limit => Ok(bytes),
        (bytes, limit) => Err(refused(format!("it has {bytes} bytes, over the limit of {limit}"))),
    }
}

/// The schemas that a grammar holds, each with its length. One that does not parse is left for
/// llguidance to refuse.
fn schemas_in(mut grammar: &str) -> impl Iterator<Item = (Value, usize)> {
    std::iter::from_fn(move || {
        loop {
            grammar = grammar.split_once("%json")?.1;
            let mut values = Deserializer::from_str(grammar).into_iter();
            if let Some(Ok(schema)) = values.next() {
                grammar = &grammar[values.byte_offset()..];
                return Some((schema, values.byte_offset()));
            }
        }
    })
}
