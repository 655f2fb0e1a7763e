//! The SHA-256 of a model's files, computed when it is first wanted.

use std::fmt::Write;
use std::sync::{Arc, LazyLock, Once};
use std::thread;

use sha2::{Digest, Sha256};
use trefoil_load::Checkpoint;

type Hasher = Box<dyn FnOnce() -> String + Send>;

/// It lets go of the files once it has hashed them, so a kept receipt keeps no model alive.
#[derive(Clone)]
pub(crate) struct Fingerprint(Arc<(LazyLock<String, Hasher>, Once)>);

impl Fingerprint {
    pub(crate) fn new(model: &Checkpoint) -> Self {
        let files: Vec<_> = model.files.iter().map(|(_, bytes)| bytes.clone()).collect();
        let hasher: Hasher =
            Box::new(move || hex(files.iter().fold(Sha256::new(), Sha256::chain_update)));
        Self(Arc::new((LazyLock::new(hasher), Once::new())))
    }

    /// Starts hashing on a thread of its own. If that fails, [`Self::get`] does the work instead.
    pub(crate) fn start(&self) {
        self.0.1.call_once(|| {
            let (shared, builder) =
                (self.clone(), thread::Builder::new().name("trefoil-hash".to_owned()));
            let _ = builder.spawn(move || _ = shared.get());
        });
    }

    /// Waits for the hash.
    pub(crate) fn get(&self) -> &str {
        &self.0.0
    }
}

pub(crate) fn hex(hash: Sha256) -> String {
    hash.finalize().iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
