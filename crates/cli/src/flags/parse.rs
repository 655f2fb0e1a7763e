//! The command line as a whole: clap's refusals, in the shape of our other errors.

use std::env;
use std::ffi::OsString;

use anyhow::{Error, Result};
use clap::Parser;
use clap::error::ErrorKind;

use crate::error::usage;
use crate::terminal::output_failure;

/// The arguments, or `None` if they asked for help or the version, which has been shown.
pub(crate) fn parse<P: Parser>() -> Result<Option<P>> {
    let arguments: Vec<_> = env::args_os().collect();
    let error = match P::try_parse_from(&arguments) {
        Ok(parsed) => return Ok(Some(parsed)),
        Err(error) => error,
    };
    match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => {
            error.print().map(|()| None).map_err(output_failure)
        }
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
        ErrorKind::InvalidUtf8 => Err(not_utf8::<P>(&arguments).unwrap_or_else(|| shorten(&error))),
        _ => Err(shorten(&error)),
    }
}

/// Leaves out the usage line and the pointer to `--help`.
pub(super) fn shorten(error: &clap::Error) -> Error {
    let is_boilerplate =
        |part: &str| ["Usage:", "For more information"].iter().any(|it| part.starts_with(it));
    let text = error.to_string();
    let parts = text.trim_start_matches("error: ").split("\n\n");
    let parts = parts.take_while(|part| !is_boilerplate(part));
    let lines = parts.map(|part| part.lines().map(str::trim).collect::<Vec<_>>().join(" "));
    usage(lines.collect::<Vec<_>>().join("\n"))
}

/// Names the flag whose value is not UTF-8, which clap does not. Paths may hold any bytes, so the
/// culprit is found by parsing longer and longer prefixes of the arguments until clap refuses one.
fn not_utf8<P: Parser>(arguments: &[OsString]) -> Option<Error> {
    let is_refused = |last: &usize| {
        P::try_parse_from(&arguments[..=*last]).is_err_and(|it| it.kind() == ErrorKind::InvalidUtf8)
    };
    let index =
        (1..arguments.len()).filter(|&at| arguments[at].to_str().is_none()).find(is_refused)?;
    let text = arguments[index].as_encoded_bytes().utf8_chunks().next()?.valid();
    let before = arguments[index - 1].to_string_lossy();
    let (flag, valid) = match text.split_once('=') {
        Some((flag, value)) if flag.starts_with('-') => (flag, value),
        _ => (&*before, text),
    };
    Some(usage(format!("{flag}: invalid UTF-8 at byte {}; give the value as UTF-8", valid.len())))
}
