//! Filters and methods whose work is the product of their arguments' sizes. No check can interrupt
//! one call, so it is refused beforehand if its worst case is too large.

use minijinja::value::{Rest, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value, filters, functions};
use minijinja_contrib::pycompat::unknown_method_callback;

use super::values::{ITEM_BYTES, size, too_large};
use crate::chat::limits::{MAX_VALUE_BYTES, refusal};
use crate::chat::printing;

/// These get round the limits, and chat templates do not use them.
const REMOVED_FILTERS: [&str; 7] = ["batch", "chain", "groupby", "lines", "pprint", "split", "zip"];
/// `map('map', 'map', …)` recurses for each argument.
const MAX_ARGUMENTS: usize = 256;
/// A call that only takes time, and keeps no memory, may exceed the size limit by this factor.
const WORK_PER_BYTE: usize = 64;
/// To count down, minijinja's `range` adds up its three numbers, unchecked.
const MAX_COUNTDOWN: usize = isize::MAX as usize / 4;

pub(super) fn install(environment: &mut Environment<'_>) {
    environment.remove_global("debug");
    environment.add_function("range", range);
    for name in REMOVED_FILTERS {
        environment.remove_filter(name);
    }
    for (name, filter) in [
        ("format", Value::from_function(filters::format)),
        ("join", Value::from_function(printing::join)),
        ("map", Value::from_function(filters::map)),
        ("max", Value::from_function(filters::max)),
        ("min", Value::from_function(filters::min)),
        ("reject", Value::from_function(filters::reject)),
        ("rejectattr", Value::from_function(filters::rejectattr)),
        ("select", Value::from_function(filters::select)),
        ("selectattr", Value::from_function(filters::selectattr)),
        ("sort", Value::from_function(filters::sort)),
        ("sum", Value::from_function(filters::sum)),
        ("trim", Value::from_function(filters::trim)),
        ("unique", Value::from_function(filters::unique)),
    ] {
        environment.add_filter(name, move |state: &mut State, all: Rest<ValueOrKwargs>| {
            let all = all.into_values();
            if let [subject, arguments @ ..] = &all[..] {
                check(name, subject, arguments)?;
            }
            filter.call(state, &all)
        });
    }
    environment.set_unknown_method_callback(|state, subject, name, arguments| {
        if let "format" | "split" | "splitlines" | "strip" | "lstrip" | "rstrip" = name {
            check(name, subject, arguments)?;
        }
        unknown_method_callback(state, subject, name, arguments)
    });
}

fn range(start: isize, stop: Option<isize>, step: Option<isize>) -> Result<Value, Error> {
    let mut numbers = [Some(start), stop, step].into_iter().flatten();
    if step.is_some_and(isize::is_negative) && numbers.any(|it| it.unsigned_abs() > MAX_COUNTDOWN) {
        return Err(refusal(format!("range counts down only within ±{MAX_COUNTDOWN}")));
    }
    functions::range(start, stop, step)
}

fn check(name: &str, subject: &Value, arguments: &[Value]) -> Result<(), Error> {
    if arguments.len() > MAX_ARGUMENTS {
        return Err(refusal(format!("{name} has over {MAX_ARGUMENTS} arguments")));
    }
    let text = subject.as_str().unwrap_or_default();
    let items = || subject.len().unwrap_or(0);
    let mut argument_bytes = 0;
    for argument in arguments {
        argument_bytes += size(argument)?;
        if argument_bytes > MAX_VALUE_BYTES {
            return Err(too_large());
        }
    }
    let (times, bytes) = match name {
        // Each field may repeat any argument, at any width.
        "format" => (text.matches(['{', '%']).count(), argument_bytes.saturating_add(widest(text))),
        "split" | "splitlines" => match arguments.first().and_then(Value::as_str) {
            Some(separator) => (text.matches(separator).count(), ITEM_BYTES),
            None => (text.matches(char::is_whitespace).count(), ITEM_BYTES),
        },
        // Each character is compared with each that is to go.
        "trim" | "strip" | "lstrip" | "rstrip" => (size(subject)?, argument_bytes / WORK_PER_BYTE),
        // From a start that is a list or a string, each addition copies the sum so far.
        "sum" if !arguments.is_empty() => {
            (items(), (size(subject)? + argument_bytes) / WORK_PER_BYTE)
        }
        // The arguments are applied to each item.
        _ => (items(), argument_bytes),
    };
    if times.saturating_mul(bytes) > MAX_VALUE_BYTES { Err(too_large()) } else { Ok(()) }
}

/// The largest number in a format string, which bounds its widths and precisions.
fn widest(format: &str) -> usize {
    let numbers = format.split(|c: char| !c.is_ascii_digit());
    numbers.filter_map(|digits| digits.parse().ok()).max().unwrap_or(0)
}
