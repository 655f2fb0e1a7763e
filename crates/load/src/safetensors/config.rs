//! What a folder says of its model, before any weight is read.

use std::path::Path;

use serde_json::Value;
use trefoil_model::{Description, family_of_config};

use super::quantization;
use crate::assemble::Storage;
use crate::error::{At, LoadError, Problem};
use crate::files::{self, CONFIG, ROTATION};

pub(super) struct Config {
    pub(super) model: Description,
    pub(super) storage: Storage<'static>,
    /// Every key, as it was written.
    pub(super) metadata: Vec<(String, Value)>,
}

impl Config {
    pub(super) fn read(folder: &Path) -> Result<Self, LoadError> {
        if folder.join(ROTATION).exists() {
            return Err(Problem::RotatedFolder.at(&folder.join(ROTATION)));
        }
        let path = folder.join(CONFIG);
        let mut keys = files::read_keys(&path)?;
        let metadata = keys.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        let family = family_of_config(&keys).at(&path)?;
        let storage = quantization::storage(&mut keys).at(&path)?;
        Ok(Self { model: family.read_config(keys).at(&path)?, storage, metadata })
    }
}

/// Refuses a folder whose `config.json` [`load`](crate::load) would refuse, for the same reason.
/// The weights need not be there.
pub fn check_config(folder: &Path) -> Result<(), LoadError> {
    Config::read(folder).map(drop)
}
