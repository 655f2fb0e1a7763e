//! What each family of models computes, and what its files call things. This crate does no I/O.
//!
//! - A [`Family`] is one file in `arch/`. It turns a file's [`Keys`] into a [`ModelSpec`].
//! - A [`ModelSpec`] has a [`LayerSpec`] for each layer, which says what that layer computes.
//! - [`TENSORS`] is the one table of a layer's tensors. Loading, converting and a receipt's costs
//!   all walk it, and [`Weights`] holds what it lists.
//!
//! This crate is internal to Trefoil: only the `trefoil` crate promises a stable API.

#![forbid(unsafe_code)]

mod arch;
mod delta_net;
mod error;
mod experts;
mod family;
mod formats;
mod hadamard;
mod keys;
mod pooling;
mod rope;
mod spec;
mod tensors;
mod weights;

pub use arch::{family_of_config, family_of_gguf};
pub use delta_net::{DeltaNet, HeadOrder};
pub use error::{SpecError, printable, quoted};
pub use experts::{Experts, Routing, SharedFfn};
pub use family::{Description, Family};
pub use formats::sizes::{MAX_HEAD_SIZE, MAX_LAYERS, Size, Sizes};
pub use formats::write::GgufWriter;
pub use hadamard::Hadamard;
pub use keys::{Keys, MAX_DIMENSION, all_strings, equals};
pub use pooling::{Pooled, Pooling};
pub use rope::{LongRope, Rope, RopeScaling, Yarn};
pub use spec::{Attention, DenseFfn, Ffn, LayerSpec, Mixer, ModelSpec, Temperature};
pub use tensors::{
    BLOCK, Dim, EMBEDDING, EMBEDDING_NORM, FUSED, Fused, HEAD, Kind, LONG_ROPE_DIVISORS, Names,
    OWN_EMBEDDINGS, OWN_NORM, OWN_PROJECTION, OptionalTensors, POSITIONS, Presence, ROPE_DIVISORS,
    Role, TENSORS, TOKEN_TYPES, TensorSpec,
};
pub use weights::{EncoderEmbeddings, LayerWeights, Linear, OwnEmbeddings, Weight, Weights};
