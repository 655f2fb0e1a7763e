//! Ending in another program.

use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

/// Lets `command` finish the task: it gets our streams, and its exit status becomes ours.
pub(crate) fn hand_over(command: &mut Command) -> Result<ExitCode> {
    run(command).with_context(|| format!("cannot start {}", command.get_program().display()))
}

/// Replacing this process leaves Ctrl-C to the program alone, which may want to finish cleanly.
#[cfg(unix)]
fn run(command: &mut Command) -> std::io::Result<ExitCode> {
    Err(std::os::unix::process::CommandExt::exec(command))
}

#[cfg(not(unix))]
fn run(command: &mut Command) -> std::io::Result<ExitCode> {
    let code = command.status()?.code().and_then(|code| u8::try_from(code).ok());
    Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
}
