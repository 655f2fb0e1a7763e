//! Printing floats as Python does. minijinja writes `0.00001`, and in a list `1e-5`, for `1e-05`.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, Rest, Tuple, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value, escape_formatter, filters};

/// A filter that does the work of `~` on a list of its two operands.
pub(super) const CONCATENATE: &str = "$concatenate";

pub(super) fn install(environment: &mut Environment<'_>) {
    environment.set_formatter(|out, state, value| escape_formatter(out, state, &printable(value)));
    environment.add_filter("string", |value: &Value| printable(value).to_string());
    environment.add_filter(CONCATENATE, |operands: Vec<Value>| {
        operands.iter().map(|operand| printable(operand).to_string()).collect::<String>()
    });
}

pub(super) fn join(state: &mut State, all: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let all: Vec<_> = all.into_values().iter().map(printable).collect();
    Value::from_function(filters::join).call(state, &all)
}

/// Rust and Python choose the same digits and notation, but Python signs and pads exponents.
pub(super) fn python_float(number: f64) -> String {
    let text = format!("{number:?}");
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    let sign = if exponent.starts_with('-') { '-' } else { '+' };
    format!("{digits}e{sign}{:0>2}", exponent.trim_start_matches('-'))
}

pub(super) fn has_exponent(number: f64) -> bool {
    number.is_finite() && number != 0.0 && !(1e-4..1e16).contains(&number.abs())
}

/// The value, with a stand-in for each float that minijinja would misprint.
fn printable(value: &Value) -> Value {
    if !is_misprinted(value) {
        return value.clone();
    }
    let items = || value.try_iter().into_iter().flatten();
    match (float(value), value.kind()) {
        (Some(number), _) => Value::from_object(Float(number)),
        (_, ValueKind::Map) => Value::from_pairs(items().map(|key| {
            let inner = printable(&value.get_item(&key).unwrap_or_default());
            (key, inner)
        })),
        _ if value.is_tuple() => {
            Tuple::from(items().map(|item| printable(&item)).collect::<Vec<_>>()).into()
        }
        _ => items().map(|item| printable(&item)).collect(),
    }
}

fn is_misprinted(value: &Value) -> bool {
    let Some(object) = value.as_object() else { return float(value).is_some_and(has_exponent) };
    match value.kind() {
        ValueKind::Seq => object.try_iter().into_iter().flatten().any(|item| is_misprinted(&item)),
        ValueKind::Map => {
            object.try_iter_pairs().into_iter().flatten().any(|(_, item)| is_misprinted(&item))
        }
        _ => false,
    }
}

fn float(value: &Value) -> Option<f64> {
    (value.is_number() && !value.is_integer()).then(|| value.clone().try_into().ok())?
}

struct Float(f64);

impl fmt::Debug for Float {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&python_float(self.0))
    }
}

impl Object for Float {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}
