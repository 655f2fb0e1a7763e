//! A folder that gets the receipt of every reply.

use std::path::PathBuf;
use std::sync::Arc;

use trefoil::Receipt;

use crate::Config;
use crate::pool::Entry;

#[derive(Clone)]
pub(crate) struct Archive {
    folder: PathBuf,
    config: Arc<Config>,
    entry: Arc<Entry>,
}

impl Archive {
    /// For one model's receipts, if the server keeps any.
    pub(crate) fn of(config: &Arc<Config>, entry: &Arc<Entry>) -> Option<Self> {
        let folder = config.receipts.clone()?;
        Some(Self { folder, config: Arc::clone(config), entry: Arc::clone(entry) })
    }

    /// Blocks. A failure is logged and counted, and costs the client nothing.
    pub(crate) fn keep(&self, name: &str, receipt: &Receipt) {
        let written = trefoil_files::write_atomic(
            self.folder.join(format!("{name}.json")),
            receipt.to_json(),
        );
        self.entry.metrics.count_receipt(written.is_ok());
        if let (Err(error), Some(log)) = (written, &self.config.log) {
            log(format!("error: a receipt was lost: {error}"));
        }
    }
}
