//! Where the Jinja of `transformers` differs from minijinja's.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, State, Value, filters};

use super::limits::refusal;
use super::tojson::{python_float, tojson};

/// The longest format for a date. A few characters can ask for hundreds.
const MAX_DATE_FORMAT_BYTES: usize = 256;

pub(super) fn syntax() -> SyntaxConfig {
    let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
    syntax.expect("the default delimiters are valid")
}

/// Drops a byte-order mark, and reads line ends as Python's Jinja does.
pub(super) fn normalize_line_ends(source: &str) -> String {
    source.trim_start_matches('\u{FEFF}').replace("\r\n", "\n").replace('\r', "\n")
}

/// `{% generation %}` only marks the assistant's text for training: it is a block that always runs.
pub(super) fn standard_keyword(keyword: &str) -> Option<&'static str> {
    match keyword {
        "generation" => Some("if true"),
        "endgeneration" => Some("endif"),
        _ => None,
    }
}

pub(super) fn install(environment: &mut Environment<'_>) {
    environment.add_filter("tojson", tojson);
    environment.add_filter("string", string);
    environment.add_test("iterable", is_iterable);
    environment.add_function("raise_exception", |why: String| Err::<Value, _>(refusal(why)));
    environment.add_function("strftime_now", strftime_now);
}

/// minijinja writes no exponents. Qwen3.5's template passes a call's numbers through this filter.
fn string(state: &State, value: &Value) -> Result<Value, Error> {
    match value.is_number() && !value.is_integer() {
        true => python_float(value).map(Value::from),
        false => filters::string(state, value),
    }
}

/// minijinja can iterate over `none` and Python cannot, which templates rely on for `tools`.
fn is_iterable(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn strftime_now(format: &str) -> Result<String, Error> {
    if format.len() > MAX_DATE_FORMAT_BYTES {
        return Err(refusal(format!("strftime_now: over {MAX_DATE_FORMAT_BYTES} bytes of format")));
    }
    jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
        .map_err(|error| refusal(format!("strftime_now: {error}")))
}
