//! Converted models: writing one, and the cache of those that `--quantize` has made.

use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use trefoil::{Model, Task};
use trefoil_convert::{Conversion, Target};
use trefoil_files::FileError;

use crate::flags::LoadFlags;
use crate::output::Output;
use crate::source::{BUILT_IN_NAME, ModelSource};
use crate::terminal::{megabytes, note, progress_bar};

const FLOAT_KERNELS: [&str; 3] = ["f32_", "f16_", "bf16_"];

/// Writes `source` as GGUF, and says so.
pub(crate) fn convert(
    source: &ModelSource,
    load: &LoadFlags,
    target: Target,
    threads: Option<NonZeroUsize>,
    out: Output,
) -> Result<()> {
    let conversion =
        Conversion::new(&source.for_loader(), &load.options(), target)?.on_threads(threads);
    let path = out.path().to_owned();
    let bar = progress_bar("Converting", conversion.tensor_bytes(), "{percent}%");
    let (notes, bytes) = out.fill(|sink| conversion.write(sink, |done| bar.set_position(done)))?;
    drop(bar);
    notes.iter().for_each(note);
    let ty = target.name().to_uppercase();
    note(format!("Wrote {} of {ty} to {}", megabytes(bytes), path.display()));
    Ok(())
}

/// The model as `target`, converted only if the cache lacks it.
pub(crate) fn find_or_make(
    source: &ModelSource,
    load: &LoadFlags,
    target: Target,
    threads: Option<NonZeroUsize>,
) -> Result<ModelSource> {
    let folder = folder().context("--quantize needs a home folder, or XDG_CACHE_HOME")?;
    let path = folder.join(format!("{}-{}.gguf", stem(source, load.files()), target.name()));
    if !path.is_file() {
        fs::create_dir_all(&folder).map_err(|cause| FileError::writing(&folder, cause))?;
        convert(source, load, target, threads, Output::create("--quantize", &path)?)?;
    }
    Ok(ModelSource::Path(path))
}

/// The files in the cache, by name.
pub(crate) fn cached() -> Vec<PathBuf> {
    let entries = folder().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let is_model = |path: &PathBuf| path.extension().is_some_and(|it| it == "gguf");
    let mut files: Vec<_> = entries.map(|entry| entry.path()).filter(is_model).collect();
    files.sort();
    files
}

/// A word about the flag, the first time that a float model writes text.
pub(crate) fn suggestion(source: &ModelSource, model: &Model) -> Option<&'static str> {
    let kernels = model.info().kernels;
    let mut products = kernels.iter().filter(|id| id.contains("_gem"));
    let is_float = products.all(|id| FLOAT_KERNELS.iter().any(|start| id.starts_with(start)));
    let folder = folder().filter(|_| is_float && model.tasks().contains(&Task::Generate))?;
    let mark = folder.join(format!(".{}.suggested", stem(source, std::iter::empty())));
    match fs::create_dir_all(folder).and_then(|()| fs::File::create_new(mark)) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => None,
        _ => Some("This model has float weights. With --quantize q4_k_m it is smaller and faster."),
    }
}

fn folder() -> Option<PathBuf> {
    let caches = env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    Some(caches.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("trefoil"))
}

/// The model's name, and a hash that changes with the release and with any file that it is made of.
fn stem(source: &ModelSource, other_files: impl Iterator<Item = PathBuf>) -> String {
    let mut files: Vec<_> = source.files().into_iter().chain(other_files).collect();
    files.sort();
    let mut hash = Sha256::new_with_prefix(env!("CARGO_PKG_VERSION"));
    for file in files.iter().filter_map(|file| file.canonicalize().ok()) {
        let about = file.metadata().map(|about| (about.len(), about.modified().ok()));
        hash.update(format!("{file:?} {:?}", about.ok()));
    }
    let hash: String = hash.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    match source {
        ModelSource::BuiltIn => format!("{BUILT_IN_NAME}-{hash}"),
        ModelSource::Path(path) => format!("{:.60}-{hash}", short_name(path)),
    }
}

/// A folder in the hub's cache is named by its commit, so it goes by its repository.
fn short_name(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_default();
    let names = || path.iter().rev().map(|name| name.to_string_lossy());
    let repo = names().find(|name| name.starts_with("models--")).filter(|_| path.is_dir());
    let name = repo.or_else(|| names().next()).unwrap_or_default();
    name.rsplit("--").next().unwrap_or_default().trim_end_matches(".gguf").to_owned()
}
