//! A 4-bit copy of an output head, which bounds every logit from above for a quarter of the reads.
//!
//! Plain 4-bit rounding is too coarse for real heads, whose rows share a large mean and whose
//! inputs have a few huge values. So rows are centred, and a random [`Rotation`] spreads each row
//! and each input evenly over all dimensions. A logit's rounding error is then close to Gaussian,
//! with a deviation that is known for each row; the bound lies [`DEVIATIONS`] of them above the
//! estimate.
//!
//! Rows are kept in panels of 16, one in each lane, so that scoring needs no shuffle or fold.

mod bounds;
mod build;
mod rotation;

pub(crate) use bounds::bounds;
pub use bounds::{DEVIATIONS, Probe, tiles};
pub(crate) use build::build;
pub use rotation::Rotation;
pub(crate) use rotation::rotate;
