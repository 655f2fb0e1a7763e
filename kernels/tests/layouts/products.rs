//! Running a layout's products on every instruction set.

use std::ops::Range;

use trefoil_kernels::{Isa, Kernels, Layout, Matrix, MatrixKernels, MatrixView, Scratch};

use crate::support::*;

/// The longest row of any published model.
pub(crate) const WIDEST: usize = 23040;

pub(crate) fn random_tokens(count: usize, cols: usize, seed: u64) -> Vec<Vec<f32>> {
    Random(seed).activations(count, cols).chunks(cols).map(<[f32]>::to_vec).collect()
}

pub(crate) fn kernels(isa: Isa, layout: Layout) -> MatrixKernels {
    matrix_kernels(&Kernels::new(isa).unwrap(), layout)
}

/// What the scalar GEMV gives for each token alone.
pub(crate) fn scalar_product(
    matrix: &MatrixView,
    rows: Range<usize>,
    tokens: &[Vec<f32>],
) -> Vec<f32> {
    let scalar = Kernels::new(Isa::Scalar).unwrap();
    let gemv = scalar.for_matrix(matrix).gemv;
    let inputs = prepare(&scalar, matrix.input_format(), &tokens.concat(), matrix.cols());
    let scratch = &mut Scratch::default();
    inputs
        .chunks(1)
        .flat_map(|input| multiply(&gemv, matrix, rows.clone(), input, scratch))
        .collect()
}

/// Names a layout's kernels as checked on this CPU.
pub(crate) fn announce_kernels(layout: Layout) {
    for set in Isa::supported().map(|isa| kernels(isa, layout)) {
        announce(set.gemv.id);
        announce(set.gemm.id);
    }
}

/// Checks that GEMV and GEMM give `expected`, which is `[token][row]`, on every instruction set,
/// for each count of leading tokens.
pub(crate) fn assert_products(
    matrix: &MatrixView,
    rows: Range<usize>,
    tokens: &[Vec<f32>],
    counts: impl Iterator<Item = usize> + Clone,
    expected: &[f32],
) {
    let layout = matrix.layout();
    let height = matrix.rows();
    let cols = matrix.cols();
    let matrix = Matrix::new(layout, height, cols, matrix.scale(), guarded(matrix.data()))
        .and_then(|copy| copy.with_input_format(matrix.input_format()))
        .unwrap();
    let mut scratch = Scratch::default();
    for kernels in every_isa() {
        let set = kernels.for_matrix(&matrix);
        let inputs = prepare(&kernels, matrix.input_format(), &tokens.concat(), cols);
        let runs = counts.clone().map(|count| (set.gemm, count));
        for (kernel, count) in runs.chain([(set.gemv, tokens.len())]) {
            let out =
                multiply(&kernel, &matrix.view(), rows.clone(), &inputs[..count], &mut scratch);
            let what = format!("{}: rows {rows:?} of {height} × {cols}, {count} tokens", kernel.id);
            assert_same_bits(&out, &expected[..count * rows.len()], &what);
        }
    }
}
