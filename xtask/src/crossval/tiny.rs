//! The tiny models in `fixtures/`, and the logits recorded for them.

use std::path::{Path, PathBuf};

use trefoil_gguf::Gguf;

use super::limits::{self, Limits};
use super::reference::Engine;

/// Stored as f32 in every format, and different in every model.
const FINGERPRINT: &str = "output_norm.weight";

pub(super) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures").join(name)
}

/// One set of weights, in all its formats.
pub(super) struct Sibling {
    /// Each file, with the tiling that it needs.
    pub(super) formats: &'static [(&'static str, Option<&'static str>)],
    /// The engines that have run these weights, each with its logits for `tiny/tokens.txt`.
    pub(super) recorded: &'static [(Engine, &'static str)],
    /// The engines that can run them live within `limits`, each with the file that it reads.
    pub(super) live: &'static [(Engine, &'static str)],
    pub(super) limits: Limits,
}

pub(super) static SIBLINGS: [Sibling; 3] = [
    Sibling {
        formats: &[("tiny/relu2-i2_s.gguf", None), ("tiny/relu2-hf", None)],
        recorded: &[(Engine::BitnetCpp, "tiny/relu2.bitnet-cpp.f32")],
        live: &[(Engine::BitnetCpp, "tiny/relu2-i2_s.gguf")],
        limits: limits::TINY,
    },
    Sibling {
        formats: &[
            ("tiny/silu-i2_s.gguf", None),
            ("tiny/silu-tl1.gguf", Some("tiny/silu-tl1.ini")),
            ("tiny/silu-tl2.gguf", Some("tiny/silu-tl2.ini")),
            ("tiny/silu-tq1_0.gguf", None),
            ("tiny/silu-tq2_0.gguf", None),
            ("tiny/silu-q2_0.gguf", None),
            ("tiny/silu-hf", None),
        ],
        recorded: &[
            (Engine::BitnetCpp, "tiny/silu.bitnet-cpp.f32"),
            (Engine::LlamaCpp, "tiny/silu.llama-cpp.f32"),
        ],
        live: &[
            (Engine::BitnetCpp, "tiny/silu-i2_s.gguf"),
            (Engine::LlamaCpp, "tiny/silu-tq2_0.gguf"),
        ],
        limits: limits::TINY,
    },
    Sibling {
        formats: &[
            ("bonsai2/q2_0.gguf", None),
            ("bonsai2/pq2_0.gguf", None),
            ("bonsai2/ptq1_0.gguf", None),
        ],
        recorded: &[(Engine::LlamaCpp, "bonsai2/llama-cpp.f32")],
        // On these files llama.cpp rounds activations too, and many builds lack the rotation.
        live: &[],
        limits: limits::TINY_BONSAI2,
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
}
