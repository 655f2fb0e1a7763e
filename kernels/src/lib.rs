//! SIMD kernels for quantized language models, with the same bits on every CPU.
//!
//! Slices go in and slices come out: this crate knows no files, threads or models.
//! Every algorithm is written once, over the 16-lane vectors of the `simd` module, and compiled
//! for each instruction set. [`Kernels::new`] hands out the set that this CPU can run.
//!
//! This crate is internal to Trefoil. Only [`lut_index`], and what `trefoil` re-exports, is stable.

// Register tiles are arrays indexed by constants, which iterators would only obscure.
#![allow(clippy::needless_range_loop)]

#[cfg(target_endian = "big")]
compile_error!("weights are read in place, and model files are little-endian");

pub mod attention;
mod block;
mod buffer;
mod float;
pub mod i2s;
mod input;
mod isa;
mod layout;
mod math;
mod matrix;
pub mod quantize;
pub mod screen;
mod simd;
mod table;
pub mod ternary;
mod tl;
mod vector;

pub use buffer::{Aligned, Scratch};
pub use input::{Input, InputFormat};
pub use isa::{Isa, UnknownIsa};
pub use layout::{Layout, Tiling};
pub use math::exp;
pub use matrix::{Matrix, MatrixError, MatrixView};
pub use table::{Kernel, KernelId, Kernels, MatrixKernels, Product, Tall};
pub use tl::{LutIndexError, lut_index};
pub use vector::{Activation, NotFinite, RopePairing};

/// The lanes of a vector. Float sums are spread over exactly this many, on every CPU.
pub const LANES: usize = 16;

/// One value from each of [`LANES`] rows.
pub type Column = [f32; LANES];
