//! What the fuzz targets share.
//!
//! Random bytes never get as far as a forward pass. So each target has a mutator that makes valid
//! inputs from nothing ([`seed`]) and edits them by their structure ([`mutate`]), and no corpus is
//! needed to start. [`check`] runs a model, and holds it to Trefoil's promises.

#![forbid(unsafe_code)]

pub mod check;
pub mod mutate;
pub mod seed;

use fastrand::Rng;

/// One of `items`, which must not be empty.
pub fn pick<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

/// True once in `n` times.
pub fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}
