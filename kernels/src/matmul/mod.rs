//! Products of a matrix of weights with the activations of some tokens.

// What is multiplied.
mod check;
mod input;
mod layout;
mod matrix;

// The kernels, one module for each family of layouts.
mod block;
mod float;
pub mod i2s;
mod tl;

// Choosing a kernel.
mod product;
mod table;

// Writing weights, for loading and converting.
pub mod quantize;
pub mod ternary;

pub(crate) use input::prepare;
pub use input::{Input, InputFormat};
pub use layout::{Layout, Tiling};
pub use matrix::{Matrix, MatrixError, MatrixView};
pub use product::Product;
pub(crate) use table::matrix_kernels;
pub use table::{MatrixKernels, Tall};
pub use tl::{LutIndexError, lut_index};
