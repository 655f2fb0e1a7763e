//! The two hashes in a receipt: of a model's files, and of a reply's hidden states.

use std::fmt::Write;
use std::sync::{Arc, LazyLock, Once};
use std::thread;

use sha2::{Digest, Sha256};
use trefoil_load::Checkpoint;

/// The SHA-256 of a model's files, computed when it is first wanted.
#[derive(Clone)]
pub(crate) struct Fingerprint(Arc<Shared>);

struct Shared {
    /// It lets go of the files once it has hashed them, so a kept receipt keeps no model alive.
    hash: LazyLock<String, Box<dyn FnOnce() -> String + Send>>,
    started: Once,
}

impl Fingerprint {
    pub(crate) fn new(model: &Checkpoint) -> Self {
        let files: Vec<_> = model.files.iter().map(|(_, bytes)| bytes.clone()).collect();
        let hash = move || hex(files.iter().fold(Sha256::new(), Sha256::chain_update));
        Self(Arc::new(Shared { hash: LazyLock::new(Box::new(hash)), started: Once::new() }))
    }

    /// Starts hashing on a thread of its own. If that fails, [`Self::get`] does the work instead.
    pub(crate) fn start(&self) {
        self.0.started.call_once(|| {
            let this = self.clone();
            let builder = thread::Builder::new().name("trefoil-hash".to_owned());
            let _ = builder.spawn(move || _ = this.get());
        });
    }

    /// Waits for the hash.
    pub(crate) fn get(&self) -> &str {
        &self.0.hash
    }
}

/// The SHA-256 of the final hidden state from which each of a reply's tokens was drawn.
#[derive(Clone, Default)]
pub(crate) struct StateDigest(Sha256);

impl StateDigest {
    pub(crate) fn add(&mut self, state: &[f32]) {
        self.0.update(bytemuck::cast_slice(state));
    }

    /// The digest of one vector.
    pub(crate) fn of(vector: &[f32]) -> String {
        hex(Sha256::new_with_prefix(bytemuck::cast_slice::<_, u8>(vector)))
    }

    pub(crate) fn hex(self) -> String {
        hex(self.0)
    }
}

fn hex(hash: Sha256) -> String {
    hash.finalize().iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
