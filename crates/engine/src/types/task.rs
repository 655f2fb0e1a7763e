//! What a model can be asked for.

use std::fmt;

use serde::{Deserialize, Serialize};
use trefoil_model::{ModelSpec, Pooling};

/// What a model can be asked for. Its files decide, and most allow only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Task {
    /// Replies, logits and all else that needs a next token.
    Generate,
    /// [`crate::Model::embed`].
    Embed,
    /// [`crate::Model::rerank`].
    Rerank,
}

impl Task {
    pub(crate) fn all_of(spec: &ModelSpec) -> Vec<Self> {
        let pooled =
            spec.pooling.map(|it| if it == Pooling::Rank { Self::Rerank } else { Self::Embed });
        pooled.into_iter().chain(spec.generates.then_some(Self::Generate)).collect()
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Generate => "write text",
            Self::Embed => "embed texts",
            Self::Rerank => "rerank documents",
        })
    }
}
