//! A 4-bit copy of an output head, which bounds every logit from above for a fifth of the reads.
//!
//! Plain 4-bit rounding is too coarse for real heads, whose rows share a large mean and whose
//! inputs have a few huge values. So rows are centred, and a random [`Rotation`] spreads each row
//! and each input evenly over all dimensions. A logit's rounding error is then close to Gaussian,
//! with a deviation that is known for each row; the bound lies [`DEVIATIONS`] of them above the
//! estimate.
//!
//! The screen is read in two stages. The first reads each code's top three bits, and rules out all
//! but a few rows in a hundred. The second reads the last bits of those that are left.

mod bounds;
mod build;
mod layout;
mod probe;
mod refine;
mod rotation;

pub(crate) use bounds::bounds;
pub use bounds::{Bounds, tiles};
pub use build::Build;
pub(crate) use build::build;
pub use probe::{DEVIATIONS, Probe};
pub use refine::Refine;
pub(crate) use refine::refine;
pub use rotation::Rotation;
pub(crate) use rotation::rotate;
