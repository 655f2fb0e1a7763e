//! Running a template that came with a download, and so is not to be trusted.
//!
//! minijinja's fuel pays for each instruction and for the memory that it fills. It does not see
//! what values share: thirty steps can make a list that prints as a terabyte, and a cheap loop one
//! too deep to drop. So this module adds one rule, that every value is small and shallow:
//!
//! - [`source`] keeps the compiler, which runs without fuel, from deep or large work;
//! - [`program`] puts a check after each instruction that makes a value;
//! - [`values`] is that check;
//! - [`calls`] bounds the few filters and methods that multiply their arguments' sizes.
//!
//! It all runs on a thread of its own, whose stack is known and for which the caller need not
//! wait for ever.

mod calls;
mod program;
mod source;
mod values;

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, machinery};
use serde_json::{Map, Value};

use self::values::Caller;
use super::dialect;
use super::limits::{MAX_VALUE_BYTES, refusal};
use crate::error::one_line;

/// The longest template.
const MAX_SOURCE_BYTES: usize = 1 << 20;
/// The most steps that a template may take. A step is an instruction, or 64 bytes of data made.
const FUEL: u64 = 5_000_000;
/// The deepest that a template may recurse, in minijinja's units; a macro call costs several.
const MAX_RECURSION: usize = 200;
/// Stops a template whose every step is slow. Real ones take milliseconds.
const MAX_TIME: Duration = Duration::from_secs(10);
/// Enough for what the limits allow, in an unoptimized build too.
const STACK_BYTES: usize = 32 << 20;

/// How the message starts when the system is at fault.
pub(super) const NO_THREAD: &str = "no thread could be started for the chat template";

/// Compiles a template, and returns its source in the form that [`render`] takes.
pub(super) fn prepare(source: &str) -> Result<Arc<str>, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("it has {} bytes, and the limit is {MAX_SOURCE_BYTES}", source.len()));
    }
    let source = dialect::normalize_line_ends(source);
    isolate(MAX_TIME, move |_| {
        let source = source::rewrite(&source)?;
        program::compile(&source)?;
        Ok(source.into())
    })
}

/// Runs a template from [`prepare`]. The variables must nest no deeper than `MAX_DEPTH`.
pub(super) fn render(source: Arc<str>, variables: Map<String, Value>) -> Result<String, String> {
    isolate(MAX_TIME, move |caller| run(&source, &variables, caller))
}

fn run(source: &str, variables: &Map<String, Value>, caller: Caller) -> Result<String, Error> {
    let mut environment = Environment::new();
    environment.set_debug(false);
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(MAX_RECURSION);
    dialect::install(&mut environment);
    values::install(&mut environment, caller);
    calls::install(&mut environment);

    // With no blocks and no other templates, there is no code but the checked program.
    let program = program::compile(source)?;
    let blocks = BTreeMap::new();
    let mut text = String::new();
    let mut output = machinery::make_string_output(&mut text);
    let root = Serde(variables).into();
    machinery::eval(&environment, &program, root, &blocks, &mut output, AutoEscape::None)?;
    if text.len() > MAX_VALUE_BYTES {
        return Err(refusal(format!("it wrote more than {MAX_VALUE_BYTES} bytes")));
    }
    Ok(text)
}

/// Runs `job` on a new thread. One that is given up ends at its next check.
fn isolate<T: Send + 'static>(
    patience: Duration,
    job: impl FnOnce(Caller) -> Result<T, Error> + Send + 'static,
) -> Result<T, String> {
    let (sender, answer) = mpsc::channel();
    let waiting = Arc::new(());
    let caller = Caller(Arc::downgrade(&waiting));
    thread::Builder::new()
        .name("chat-template".into())
        .stack_size(STACK_BYTES)
        .spawn(move || sender.send(job(caller).map_err(|error| describe(&error))))
        .map_err(|error| format!("{NO_THREAD}: {error}"))?;
    answer.recv_timeout(patience).map_err(|failure| match failure {
        mpsc::RecvTimeoutError::Timeout => format!("it ran for more than {patience:?}"),
        mpsc::RecvTimeoutError::Disconnected => "it crashed the template engine".to_owned(),
    })?
}

/// The innermost error, in one line.
fn describe(mut error: &Error) -> String {
    while let Some(inner) = std::error::Error::source(error).and_then(|e| e.downcast_ref()) {
        error = inner;
    }
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => format!("it ran for more than {FUEL} steps"),
        (_, Some(detail)) => one_line(detail),
        (kind, None) => kind.to_string(),
    };
    match error.line() {
        Some(line) => format!("{cause} (line {line})"),
        None => cause,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Comparing two long strings is one step, so this is hours of work within the fuel.
    #[test]
    fn a_slow_template_is_given_up_and_then_ends() {
        let slow = "{% set a = 'a' * 30000000 %}{% set b = 'a' * 30000000 %}\
                    {% for i in range(99999) %}{% for j in range(5) %}{% if a == b %}{% endif %}\
                    {% endfor %}{% endfor %}";
        let source = prepare(slow).unwrap();
        let (sender, ending) = mpsc::channel();
        let result = isolate(Duration::from_millis(200), move |caller| {
            sender.send(run(&source, &Map::new(), caller).unwrap_err().to_string()).unwrap();
            Ok(())
        });
        assert_eq!(result.unwrap_err(), "it ran for more than 200ms");
        assert!(ending.recv_timeout(Duration::from_secs(60)).unwrap().contains("given up"));
    }

    #[test]
    fn a_panic_in_the_engine_is_an_error() {
        let result = isolate::<()>(MAX_TIME, |_| panic!("a bug"));
        assert_eq!(result.unwrap_err(), "it crashed the template engine");
    }
}
