//! `trefoil rm`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use trefoil_files::{FileError, same_file};

use crate::flags::path;
use crate::quantized;
use crate::terminal::{megabytes, note};

const EXAMPLES: &str = "\
Examples:
  trefoil pull owner/repo:Q4_K_M
  trefoil rm owner/repo:Q4_K_M";

/// Remove one model from the cache
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A name that `trefoil list` shows, or any other hub name of that model
    #[arg(value_parser = path())]
    name: PathBuf,
}

pub(super) fn run(args: Args) -> Result<()> {
    let freed = remove(&args.name)?;
    note(format!("Removed {}, which freed {}", args.name.display(), megabytes(freed as usize)));
    Ok(())
}

fn remove(name: &Path) -> Result<u64> {
    if let Some(file) = quantized::cached().into_iter().find(|file| same_file(file, name)) {
        let size = file.metadata().and_then(|about| fs::remove_file(&file).map(|()| about.len()));
        return Ok(size.map_err(|cause| FileError::writing(&file, cause))?);
    }
    #[cfg(feature = "hub")]
    if let Some(name) = trefoil_hub::ModelName::unless_local(name) {
        return crate::download::remove(name);
    }
    bail!("{}: is not a cached model, so it was left alone; see `trefoil list`", name.display())
}
