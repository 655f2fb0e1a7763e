//! The architectures, as data.

use trefoil_kernels::{Activation, RopePairing};

use crate::Problem;

/// What sets one architecture apart.
#[derive(Clone, Copy)]
pub(crate) struct Architecture {
    /// Its name in GGUF.
    pub(crate) name: &'static str,
    /// `None` if the name is used for models with either activation.
    pub(crate) activation: Option<Activation>,
    /// The pairing for which a GGUF file's Q and K are ordered. Safetensors are always half-split.
    pub(crate) gguf_pairing: RopePairing,
    pub(crate) sub_norms: bool,
    pub(crate) query_key_norms: bool,
    /// Whether Q, K and V always have biases.
    pub(crate) attention_biases: bool,
}

const PLAIN: Architecture = Architecture {
    name: "",
    activation: Some(Activation::Silu),
    gguf_pairing: RopePairing::HalfSplit,
    sub_norms: false,
    query_key_norms: false,
    attention_biases: false,
};

pub(crate) const BITNET: Architecture = Architecture { name: "bitnet", sub_norms: true, ..PLAIN };
pub(crate) const BITNET_B158: Architecture =
    Architecture { name: "bitnet-b1.58", activation: None, ..BITNET };
const BITNET_25: Architecture = Architecture { name: "bitnet-25", ..BITNET_B158 };
pub(crate) const LLAMA: Architecture =
    Architecture { name: "llama", gguf_pairing: RopePairing::Adjacent, ..PLAIN };
pub(crate) const QWEN2: Architecture =
    Architecture { name: "qwen2", attention_biases: true, ..PLAIN };
pub(crate) const QWEN3: Architecture =
    Architecture { name: "qwen3", query_key_norms: true, ..PLAIN };

const ALL: [Architecture; 6] = [BITNET_B158, BITNET_25, BITNET, LLAMA, QWEN2, QWEN3];

impl Architecture {
    pub(crate) fn named(name: &str) -> Result<Self, Problem> {
        ALL.into_iter().find(|known| known.name == name).ok_or_else(|| {
            Problem::unsupported("the architecture", name, &ALL.map(|known| known.name).join(", "))
        })
    }
}

/// The activation that `key` calls `name`.
pub(crate) fn activation(key: &str, name: &str) -> Result<Activation, Problem> {
    match name {
        "silu" | "swish" | "swiglu" => Ok(Activation::Silu),
        "relu2" => Ok(Activation::SquaredRelu),
        _ => Err(Problem::unsupported(key, name, "silu, relu2")),
    }
}
