//! The tiny model in `fixtures/tiny`, and the logits recorded for it.

use std::path::{Path, PathBuf};

use trefoil_gguf::Gguf;

use super::reference::Engine;

/// Stored as f32 in every format, and different in every model.
const FINGERPRINT: &str = "output_norm.weight";

pub(super) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures").join("tiny").join(name)
}

/// One set of weights, in all its formats.
pub(super) struct Sibling {
    name: &'static str,
    /// Each file, with the tiling that it needs.
    pub(super) formats: &'static [(&'static str, Option<&'static str>)],
    /// The engines that can run these weights, each with the file that it reads.
    pub(super) references: &'static [(Engine, &'static str)],
}

pub(super) static SIBLINGS: [Sibling; 2] = [
    Sibling {
        name: "relu2",
        formats: &[("relu2-i2_s.gguf", None), ("relu2-hf", None)],
        references: &[(Engine::BitnetCpp, "relu2-i2_s.gguf")],
    },
    Sibling {
        name: "silu",
        formats: &[
            ("silu-i2_s.gguf", None),
            ("silu-tl1.gguf", Some("silu-tl1.ini")),
            ("silu-tl2.gguf", Some("silu-tl2.ini")),
            ("silu-tq1_0.gguf", None),
            ("silu-tq2_0.gguf", None),
            ("silu-q2_0.gguf", None),
            ("silu-hf", None),
        ],
        references: &[(Engine::BitnetCpp, "silu-i2_s.gguf"), (Engine::LlamaCpp, "silu-tq2_0.gguf")],
    },
];

impl Sibling {
    /// Recognizes a model by its weights, so a converted or mislabelled copy is still known.
    pub(super) fn of(model: &Path) -> Option<&'static Self> {
        let fingerprint =
            |path: &Path| Some(Gguf::open(path).ok()?.tensor(FINGERPRINT)?.data.clone());
        let found = fingerprint(model);
        SIBLINGS.iter().find(|sibling| match found {
            Some(_) => found == fingerprint(&fixture(sibling.formats[0].0)),
            None => sibling
                .formats
                .iter()
                .any(|(name, _)| trefoil_files::same_file(model, fixture(name))),
        })
    }

    /// What `engine` computed for `tokens.txt`.
    pub(super) fn recorded(&self, engine: Engine) -> PathBuf {
        fixture(&format!("{}.{}.f32", self.name, engine.slug()))
    }
}
