//! The environment variables that stand in for flags. An empty one counts as unset.

use std::env;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use trefoil::ModelOptions;

use crate::error::usage;

const DETERMINISTIC_SEED: u64 = 42;

/// The model to use without `--model`.
pub(crate) fn model() -> Option<PathBuf> {
    value("TREFOIL_MODEL").or_else(|| value("BITNET_GGUF")).map(PathBuf::from)
}

/// The seed to use without `--seed`.
pub(crate) fn seed() -> Result<Option<u64>> {
    let deterministic = switch("BITNET_DETERMINISTIC")?;
    let seed = parse("BITNET_SEED", "a whole number from 0", |text| text.parse().ok())?;
    Ok(seed.or(deterministic.then_some(DETERMINISTIC_SEED)))
}

/// Whether strict mode is on without `--strict`.
pub(crate) fn strict() -> Result<bool> {
    switch("BITNET_STRICT_MODE")
}

/// The threads to use without `--threads`.
pub(crate) fn threads() -> Result<Option<NonZeroUsize>> {
    let expected = format!("a whole number from 0 to {}", ModelOptions::MAX_THREADS);
    let count = |text: &str| text.parse().ok().filter(|&count| count <= ModelOptions::MAX_THREADS);
    let name =
        if value("TREFOIL_THREADS").is_some() { "TREFOIL_THREADS" } else { "RAYON_NUM_THREADS" };
    Ok(parse(name, &expected, count)?.and_then(NonZeroUsize::new))
}

/// Whether text on a terminal may be styled.
pub(crate) fn allows_style() -> bool {
    value("NO_COLOR").is_none() && value("TERM").is_some_and(|it| it != "dumb")
}

fn value(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn switch(name: &str) -> Result<bool> {
    let setting = parse(name, "1 or 0", |text| match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    });
    Ok(setting?.unwrap_or(false))
}

fn parse<T>(name: &str, expected: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(value) = value(name) else { return Ok(None) };
    let parsed = value.to_str().and_then(|text| read(text.trim()));
    parsed.map(Some).ok_or_else(|| usage(format!("{name} is {value:?}, but must be {expected}")))
}
