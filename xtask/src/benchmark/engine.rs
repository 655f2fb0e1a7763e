//! The interface through which the benchmark runs Trefoil and its peers.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::options::Case;
use super::samples::Samples;

pub(super) trait Engine {
    /// Runs `case` once, in processes of its own, if this engine has such a test.
    fn run(&self, case: Case, samples: &mut Samples) -> Result<()>;
}

/// A figure from a program's JSON.
pub(super) fn positive(object: &Value, pointer: &str) -> Result<f64> {
    let figure = object.pointer(pointer).and_then(Value::as_f64).filter(|&figure| figure > 0.0);
    figure.with_context(|| format!("its JSON has no positive number at {pointer}"))
}

/// A path without its folders, which mean nothing to a report's readers.
pub(super) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).display().to_string()
}
