//! Where the Jinja of `transformers` differs from minijinja's.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, State, Value};

use super::limits::{MAX_VALUE_BYTES, refusal};
use super::printing;
use super::tojson::tojson;

/// The variable that fixes the date. No template can spell it.
pub(super) const DATE: &str = "$date";
/// The longest format for a date. A few characters can ask for hundreds.
const MAX_DATE_FORMAT_BYTES: usize = 256;
/// Where Python's `splitlines` cuts.
const LINE_BREAKS: [char; 10] =
    ['\n', '\r', '\x0B', '\x0C', '\x1C', '\x1D', '\x1E', '\u{85}', '\u{2028}', '\u{2029}'];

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
    environment.add_filter("indent", indent);
    printing::install(environment);
    environment.add_test("iterable", is_iterable);
    environment.add_function("raise_exception", |why: String| Err::<Value, _>(refusal(why)));
    environment.add_function("strftime_now", strftime_now);
}

/// Jinja2's, which keeps a last line break and knows all of Python's.
fn indent(
    text: &Value,
    width: Option<Value>,
    first: Option<bool>,
    blank: Option<bool>,
    options: Kwargs,
) -> Result<String, Error> {
    let width = width.or(options.get("width")?).unwrap_or(Value::from(4));
    let first = first.or(options.get("first")?) == Some(true);
    let blank = blank.or(options.get("blank")?) == Some(true);
    options.assert_all_used()?;

    let text = text.to_string().replace("\r\n", "\n");
    // Jinja2 appends a line feed, which joins a last carriage return.
    let lines = text.strip_suffix('\r').unwrap_or(&text).split(LINE_BREAKS);
    let (unit, times) = match width.as_str() {
        Some(unit) => (unit, 1),
        None => (" ", usize::try_from(width.clone())?),
    };
    let added = lines.clone().count().saturating_mul(unit.len()).saturating_mul(times);
    if added > MAX_VALUE_BYTES {
        return Err(refusal(format!("indent: the text has more than {MAX_VALUE_BYTES} bytes")));
    }
    let margin = unit.repeat(times);
    let mut indented = String::new();
    for (index, line) in lines.enumerate() {
        let has_margin = if index == 0 { first } else { blank || !line.is_empty() };
        let line_break = if index == 0 { "" } else { "\n" };
        indented.extend([line_break, if has_margin { &margin } else { "" }, line]);
    }
    Ok(indented)
}

/// minijinja can iterate over `none` and Python cannot, which templates rely on for `tools`.
fn is_iterable(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn strftime_now(state: &State, format: &str) -> Result<String, Error> {
    if format.len() > MAX_DATE_FORMAT_BYTES {
        return Err(refusal(format!("strftime_now: over {MAX_DATE_FORMAT_BYTES} bytes of format")));
    }
    let now = match state.lookup(DATE).as_ref().and_then(Value::as_str) {
        Some(date) => start_of(date),
        None => Ok(jiff::ZonedDateTime::now()),
    };
    now.and_then(|now| jiff::fmt::strtime::format(format, &now))
        .map_err(|error| refusal(format!("strftime_now: {error}")))
}

/// Midnight in UTC, on a date such as `2026-01-31`.
pub(super) fn start_of(date: &str) -> Result<jiff::ZonedDateTime, jiff::Error> {
    date.parse::<jiff::civil::Date>()?.to_zoned_datetime(jiff::tz::TimeZone::UTC)
}
