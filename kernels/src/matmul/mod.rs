//! Products of a matrix of weights with the activations of some tokens.

// What is multiplied.
mod check;
mod input;
mod layout;
mod matrix;

// The kernels, one module for each family of layouts.
mod block;
mod float;
mod group;
pub mod i2s;
mod spread;
mod squares;
mod sum_tables;
mod tl;

// Choosing a kernel and its tiles.
mod plan;
mod product;
mod table;
pub(crate) mod tiles;

// Writing weights, for loading and converting.
pub mod quantize;
pub mod ternary;

pub(crate) use input::prepare;
pub use input::{Input, InputFormat};
pub use layout::{Layout, Tiling};
pub use matrix::{Matrix, MatrixError, MatrixView};
pub use plan::{MatrixKernels, Plan, Tall};
pub use product::Product;
pub(crate) use table::matrix_kernels;
pub use tiles::{SMALL_BATCH_TOKENS, TileShape};
pub use tl::{LutIndexError, lut_index};
