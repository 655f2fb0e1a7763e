//! Finds the model that a path means.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use trefoil_files::FileError;
use trefoil_gguf::{Gguf, GgufError, first_split_name};

use crate::gguf::GgufFile;
use crate::{LoadError, Problem, files, safetensors};

/// Where a model is.
#[derive(Clone, Debug)]
pub enum Source {
    /// A GGUF file, a Hugging Face folder, or a folder with one GGUF model in it.
    Path(PathBuf),
    /// A GGUF file in memory.
    Bytes {
        /// What messages call it.
        name: String,
        /// The whole file.
        bytes: Bytes,
    },
}

pub(crate) enum Located {
    Gguf(GgufFile),
    Folder(PathBuf),
}

impl Source {
    pub(crate) fn locate(&self) -> Result<Located, LoadError> {
        match self {
            Self::Path(path) => locate_path(trefoil_files::expand_home(path)),
            Self::Bytes { name, bytes } => match Gguf::from_bytes(bytes.clone()) {
                Ok(gguf) => Ok(Located::Gguf(GgufFile { gguf, name: name.into() })),
                Err(GgufError::Invalid { fault, .. }) => {
                    Err(GgufError::Invalid { path: Some(name.into()), fault }.into())
                }
                Err(other) => Err(other.into()),
            },
        }
    }
}

fn locate_path(path: PathBuf) -> Result<Located, LoadError> {
    if !path.is_dir() {
        return Ok(Located::Gguf(GgufFile { gguf: Gguf::open(&path)?, name: path }));
    }
    if safetensors::has_weights(&path) {
        return Ok(Located::Folder(path));
    }
    let models: Vec<_> = gguf_models(&path)?.into_iter().collect();
    match &models[..] {
        [] => Ok(Located::Folder(path)),
        [only] => {
            let name = path.join(only);
            Ok(Located::Gguf(GgufFile { gguf: Gguf::open(&name)?, name }))
        }
        _ => Err(Problem::SeveralModels(models).at(&path)),
    }
}

/// The GGUF files in a folder. A split model is listed once, by its first part.
fn gguf_models(folder: &Path) -> Result<BTreeSet<String>, FileError> {
    let names = files::names_in(folder)?.into_iter();
    let models = names.filter(|name| name.to_ascii_lowercase().ends_with(".gguf"));
    Ok(models.map(|name| first_split_name(&name).unwrap_or(name)).collect())
}
