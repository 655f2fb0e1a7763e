//! SIMD kernels for quantized language models, with the same bits on every CPU.
//!
//! Slices go in and slices come out: this crate knows no files, threads or models.
//! Every algorithm is written once, over the 16-lane vectors of the `simd` module, and compiled
//! for each instruction set. [`Kernels::new`] hands out the set that this CPU can run.
//!
//! Short names recur. `s` is the instruction set, of type `S`. The constants `T`, `Q`, `R` and `V`
//! are the sides of a *register tile*, the sums that an inner loop keeps in registers: tokens,
//! queries, rows, and vectors of 16 rows or values. A *code* is a weight as it is stored, before
//! its offset and scale; a *quad* is four codes or activations, which fill a lane; a *panel* is
//! some rows' codes, unpacked with one row in each lane.
//!
//! This crate is internal to Trefoil. Only [`lut_index`], and what `trefoil` re-exports, is stable.

// Register tiles are arrays indexed by constants, which iterators would only obscure.
#![allow(clippy::needless_range_loop)]

#[cfg(target_endian = "big")]
compile_error!("weights are read in place, and model files are little-endian");

pub mod attention;
mod buffer;
pub mod delta_net;
mod elementwise;
mod kernel;
mod matmul;
pub mod screen;
pub mod short_conv;
mod simd;
mod table;

pub use buffer::{Aligned, Scratch};
pub use elementwise::math::exp;
pub use elementwise::{Activation, CLAMP, NotFinite, RopePairing};
pub use kernel::{Kernel, KernelId};
pub use matmul::{
    Input, InputFormat, Layout, LutIndexError, Matrix, MatrixError, MatrixKernels, MatrixView,
    Plan, Product, SMALL_BATCH_TOKENS, Tall, TileShape, Tiling, i2s, lut_index, quantize, ternary,
};
pub use simd::{Isa, UnknownIsa};
pub use table::Kernels;

/// The lanes of a vector. Float sums are spread over exactly this many, on every CPU.
pub const LANES: usize = 16;

/// One value from each of [`LANES`] rows.
pub type Column = [f32; LANES];
