//! How an embedder or a reranker turns a text's hidden states into one result.

use crate::tensors::Names;

/// Which hidden states stand for a text. The numbers are those of GGUF's `pooling_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The mean of all.
    Mean = 1,
    /// The first token's.
    First = 2,
    /// The last token's.
    Last = 3,
    /// A reranker's: the last token's under a causal mask, and else the first's.
    Rank = 4,
}

impl Pooling {
    pub(crate) const ALL: [Self; 4] = [Self::Mean, Self::First, Self::Last, Self::Rank];

    /// What llama.cpp's users call it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Mean => "mean",
            Self::First => "cls",
            Self::Last => "last",
            Self::Rank => "rank",
        }
    }
}

/// A projection of the pooled vector. Those that a model has apply in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pooled {
    /// sentence-transformers' first `Dense` module, which follows its modules 0 and 1.
    Dense2,
    /// Its second.
    Dense3,
    /// BERT's, whose outputs go through tanh.
    Pooler,
    /// A reranker's logit of relevance, or its logits of "yes" and "no".
    Classifier,
}

impl Pooled {
    /// What each format calls it. A `Dense` module's tensors have a file of their own, and are
    /// renamed as it is read.
    pub const fn names(self) -> Names {
        match self {
            Self::Dense2 => Names { gguf: "dense_2", safetensors: &["dense_2"] },
            Self::Dense3 => Names { gguf: "dense_3", safetensors: &["dense_3"] },
            Self::Pooler => Names { gguf: "cls", safetensors: &["pooler.dense"] },
            Self::Classifier => Names { gguf: "cls.output", safetensors: &["classifier"] },
        }
    }
}
