//! The one place where errors become messages and exit statuses.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Error, Result};

use crate::error::Ending;
use crate::terminal::note;

const DONE: u8 = 0;
pub(super) const FAILED: u8 = 1;
const USAGE: u8 = 2;
pub(super) const INTERRUPTED: u8 = 130;

/// The library's names for the settings that flags give.
const FLAGS: [(&str, &str); 10] = [
    ("temperature", "--temperature"),
    ("top_p", "--top-p"),
    ("min_p", "--min-p"),
    ("repeat_penalty", "--repeat-penalty"),
    ("context", "--ctx"),
    ("threads", "--threads"),
    ("date", "--date"),
    ("kernel", "--kernel"),
    ("dimensions", "--dimensions"),
    ("sequences", "--parallel"),
];

/// Reports a command's result.
pub(crate) fn conclude(result: Result<()>) -> ExitCode {
    result.map_or_else(|error| explain(&error), |()| DONE).into()
}

/// Tells the user of an error, and returns the exit status that it calls for.
pub(crate) fn explain(error: &Error) -> u8 {
    let (status, message) = match error.downcast_ref() {
        Some(Ending::OutputClosed) => return DONE,
        Some(Ending::Usage(_)) => (USAGE, format!("{error:#}")),
        None => blame_flag(error).unwrap_or_else(|| (FAILED, format!("{error:#}"))),
    };
    note(format!("error: {message}"));
    status
}

/// The status and message for an error of the library's that a flag has caused.
fn blame_flag(error: &Error) -> Option<(u8, String)> {
    match error.downcast_ref()? {
        trefoil::Error::Invalid { name, problem } => {
            let (_, flag) = FLAGS.iter().find(|(setting, _)| setting == name)?;
            Some((USAGE, format!("{flag} {problem}")))
        }
        cause @ trefoil::Error::Constraint(_) => Some((FAILED, format!("--json-schema: {cause}"))),
        _ => None,
    }
}

/// The files that [`exit_now`] removes. It waits for whoever holds the list.
pub(crate) fn temporary_files() -> MutexGuard<'static, Vec<PathBuf>> {
    static FILES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    FILES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Hold the returned guard until exit: it keeps other threads from making new files.
pub(super) fn remove_temporary_files() -> MutexGuard<'static, Vec<PathBuf>> {
    let files = temporary_files();
    for file in files.iter() {
        let _ = fs::remove_file(file);
    }
    files
}

/// Ends the process from any thread, whatever the others are doing. No destructor runs.
pub(super) fn exit_now(status: u8) -> ! {
    let _no_more = remove_temporary_files();
    std::process::exit(status.into())
}
