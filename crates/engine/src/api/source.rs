//! From what a user calls a model to where its files are.

use std::path::{Path, PathBuf};

use crate::types::Result;

/// Downloads the model first, if it is a hub name that is not in the cache.
pub(crate) fn resolve(model: &Path) -> Result<PathBuf> {
    let path = trefoil_files::expand_home(model);
    #[cfg(feature = "hub")]
    if let Some(name) = trefoil_hub::ModelName::unless_local(&path) {
        use crate::types::Error;
        return name.and_then(|name| download(&name)).map_err(|error| match error {
            // The same kind of error as if it had been downloaded first.
            trefoil_hub::HubError::Unsupported { .. } => Error::Load(error.into()),
            _ => Error::Download(error.into()),
        });
    }
    Ok(path)
}

#[cfg(feature = "hub")]
fn download(name: &trefoil_hub::ModelName) -> Result<PathBuf, trefoil_hub::HubError> {
    trefoil_hub::Hub::new(trefoil_hub::Settings::from_env()?)?.resolve(name, |progress| {
        tracing::trace!(?progress, "downloading");
        std::ops::ControlFlow::Continue(())
    })
}
