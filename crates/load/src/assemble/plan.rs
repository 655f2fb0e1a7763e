//! What a format's reader makes of its keys, for `assemble` to hold the tensors to.

use crate::architecture::Architecture;
use crate::shape::Shape;
use crate::tl_tiling::Tilings;

/// Whether a model has a tensor, according to its metadata.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Presence {
    Required,
    Optional,
    Absent,
}

impl Presence {
    pub(crate) fn declared(present: bool) -> Self {
        if present { Self::Required } else { Self::Absent }
    }
}

/// How a checkpoint stores the projections in its blocks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Projections {
    /// As their tensors' types say.
    Typed,
    /// Four trits to a byte, with a `weight_scale`.
    Packed { scale_divides: bool },
    /// As floats that are still to be rounded to trits.
    Masters,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Gguf,
    Safetensors,
}

/// What the metadata says of the tensors.
pub(crate) struct Plan {
    pub(crate) format: Format,
    pub(crate) architecture: Architecture,
    pub(crate) shape: Shape,
    pub(crate) projections: Projections,
    pub(crate) tilings: Tilings,
    pub(crate) query_key_value_biases: Presence,
    pub(crate) output_bias: Presence,
    pub(crate) ffn_biases: Presence,
    /// Without one of its own, the head is the embedding.
    pub(crate) head: Presence,
}
