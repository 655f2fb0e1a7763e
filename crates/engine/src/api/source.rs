//! From what a user calls a model to where its files are.

use std::path::{Path, PathBuf};

use crate::types::Result;

/// Downloads the model first, if it is a hub name that is not in the cache.
pub(crate) fn resolve(model: &Path) -> Result<PathBuf> {
    let path = trefoil_files::expand_home(model);
    #[cfg(feature = "hub")]
    if let Some(name) = trefoil_hub::ModelName::unless_local(&path) {
        return download(&name).map_err(|error| crate::types::Error::Download(error.into()));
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
