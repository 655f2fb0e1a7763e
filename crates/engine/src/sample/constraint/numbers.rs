//! The numbers in a schema that llguidance would get wrong without saying so.

use serde_json::{Map, Number, Value};

/// It finds remainders in 32 bits.
const MAX_DIVISOR_DIGITS: usize = 8;
/// From here on, not every integer is an f64, which is how it reads every number.
const FIRST_INEXACT: f64 = (1u64 << 53) as f64;
/// The largest f64 that is also an i64, which is what it makes of a bound.
const LARGEST: f64 = (i64::MAX as f64).next_down();

type Result<T> = std::result::Result<T, String>;

/// Moves large bounds, such as those of a 64-bit type, inwards to the nearest that it can hold.
pub(super) fn narrow_bounds(keywords: &mut Map<String, Value>) {
    let types = keywords.get("type").map(Value::to_string).unwrap_or_default();
    let is_integer = types.contains("integer") && !types.contains("number");
    let bounds =
        [("maximum", 1), ("exclusiveMaximum", 1), ("minimum", -1), ("exclusiveMinimum", -1)];
    for (keyword, sign) in bounds {
        let Some(Value::Number(bound)) = keywords.get_mut(keyword) else { continue };
        // With its sign turned, a lower bound is an upper one.
        let mut upper = bound.as_f64().unwrap_or_default() * f64::from(sign);
        let exact = bound.as_i128().map_or(upper as i128, |it| it * i128::from(sign));
        // It saturates this one by itself, to `i64::MAX`.
        let saturates = is_integer && keyword == "maximum" && exact >= i64::MAX.into();
        if upper.abs() < FIRST_INEXACT || upper < -LARGEST || saturates {
            continue;
        }
        if upper as i128 > exact.saturating_sub(keyword.starts_with("exclusive").into()) {
            upper = upper.next_down();
        }
        *bound = ((upper.min(LARGEST) * f64::from(sign)) as i64).into();
    }
}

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
    let seen = number.as_f64().unwrap_or_default();
    let is_exact = number.as_i128().is_none_or(|integer| seen as i128 == integer);
    let holds = match keyword {
        "multipleOf" => seen.to_string().replace('.', "").len() <= MAX_DIVISOR_DIGITS,
        "maximum" => is_exact || number.as_i128() >= Some(i64::MAX.into()),
        "minimum" | "exclusiveMinimum" => is_exact && seen <= LARGEST,
        "const" | "enum" | "exclusiveMaximum" => is_exact,
        _ => true,
    };
    match holds {
        true => Ok(()),
        false => Err(format!("{number} has too many digits for `{keyword}`")),
    }
}
