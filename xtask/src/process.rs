//! Running other programs.

use std::path::Path;
use std::process::{Command, ExitCode, Output, Stdio};

use anyhow::{Context, Result, ensure};

/// How many of a failed program's last lines are shown.
const LAST_LINES: usize = 6;

/// Runs `command` to its end and keeps its output. If it fails, the error quotes its last lines.
pub(crate) fn capture(command: &mut Command) -> Result<Output> {
    let output = command.stdin(Stdio::null()).output();
    let program = Path::new(command.get_program());
    let output = output.with_context(|| format!("cannot start {}", program.display()))?;
    ensure!(
        output.status.success(),
        "{} failed ({}): {}",
        program.file_name().unwrap_or_default().display(),
        output.status,
        last_lines(&output.stderr)
    );
    Ok(output)
}

/// The end of a log, without the control characters that would drive a terminal.
pub(crate) fn last_lines(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log).replace(|c: char| c.is_control() && c != '\n', " ");
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
}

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
