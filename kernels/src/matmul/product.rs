//! The signature that every matrix product has.

use std::ops::Range;

use crate::{Input, Kernel, MatrixView, Scratch};

/// Multiplies a range of a matrix's rows with inputs that were prepared in its input format.
/// The output is `[input][row in the range]`.
pub type Product = fn(
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    out: &mut [f32],
    scratch: &mut Scratch,
);

impl Kernel<Product> {
    /// Runs the product, having checked that the inputs were prepared for the matrix.
    pub fn multiply(
        &self,
        matrix: &MatrixView,
        rows: Range<usize>,
        inputs: &[Input],
        out: &mut [f32],
        scratch: &mut Scratch,
    ) {
        // An input's padding would otherwise hide a mismatch.
        assert!(
            inputs.iter().all(|input| input.len(matrix.input_format) == matrix.cols),
            "an input was prepared for another matrix"
        );
        (self.run)(matrix, rows, inputs, out, scratch);
    }
}
