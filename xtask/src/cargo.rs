//! Calling Cargo from within Cargo.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The Cargo that started us, in the user's folder and environment.
pub(crate) fn command() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes this package in variables that some build scripts watch. Left in place,
    // they would rebuild those crates at each change between `cargo xtask` and plain `cargo`.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

/// The binary that `TREFOIL_BIN` names, or else a release build.
pub(crate) fn trefoil_binary() -> Result<PathBuf> {
    let Some(named) = env::var_os("TREFOIL_BIN").filter(|named| !named.is_empty()) else {
        return release_binary();
    };
    let path = std::path::absolute(named)?;
    ensure!(
        path.is_file(),
        "TREFOIL_BIN: {} is not a file; unset the variable to build trefoil",
        path.display()
    );
    Ok(path)
}

/// Builds the release `trefoil` binary and returns its path. Progress goes to stderr.
///
/// Cargo is asked for the path, since variables and configuration files can move it.
fn release_binary() -> Result<PathBuf> {
    let output = command()
        .args(["build", "--release", "--package", "trefoil-cli", "--bin", "trefoil"])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot start cargo")?;
    ensure!(output.status.success(), "building trefoil failed; Cargo's messages are above");
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("Cargo built trefoil, but did not say where")
}
