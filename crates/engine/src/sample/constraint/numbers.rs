//! The numbers in a schema that llguidance would get wrong without saying so.

use serde_json::{Number, Value};

use super::refusal::refused;
use crate::types::Result;

/// It finds remainders in 32 bits.
const MAX_DIVISOR_DIGITS: usize = 8;

pub(super) fn check(schema: &Value) -> Result<()> {
    check_value("", schema)
}

/// `keyword` is the one that `value` stands under.
fn check_value(keyword: &str, value: &Value) -> Result<()> {
    let is_literal = matches!(keyword, "const" | "enum");
    match value {
        Value::Number(number) => check_number(keyword, number),
        Value::Array(items) => items.iter().try_for_each(|item| check_value(keyword, item)),
        Value::Object(fields) => fields.iter().try_for_each(|(name, field)| {
            check_value(if is_literal { keyword } else { name }, field)
        }),
        _ => Ok(()),
    }
}

fn check_number(keyword: &str, number: &Number) -> Result<()> {
    // It reads every number as an f64.
    let seen = number.as_f64().unwrap_or_default();
    let is_exact = number.as_i128().is_none_or(|integer| seen as i128 == integer);
    let holds = match keyword {
        "multipleOf" => seen.to_string().replace('.', "").len() <= MAX_DIVISOR_DIGITS,
        // The top of a 64-bit type becomes `i64::MAX`, which allows nothing that it should not.
        "maximum" => is_exact || number.as_i128() >= Some(i64::MAX.into()),
        "const" | "enum" | "minimum" | "exclusiveMinimum" | "exclusiveMaximum" => is_exact,
        _ => true,
    };
    match holds {
        true => Ok(()),
        false => {
            Err(refused(format!("{number} has too many digits for `{keyword}` to be enforced")))
        }
    }
}
