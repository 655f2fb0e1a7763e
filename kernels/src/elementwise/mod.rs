//! Operations on one token's vector: norms, activations, rotary positions and Hadamard transforms.

mod activation;
mod finite;
mod hadamard;
pub(crate) mod math;
mod norm;
mod rope;

pub use activation::{Activation, CLAMP};
pub(crate) use activation::{gate, soft_cap};
pub use finite::NotFinite;
pub(crate) use finite::check_f16_range;
pub(crate) use hadamard::hadamard;
pub(crate) use norm::{layer_norm, rms_norm};
pub use rope::RopePairing;
pub(crate) use rope::rope;
