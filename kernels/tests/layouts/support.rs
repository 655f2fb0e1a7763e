//! Seeded data, and running a kernel.

use std::ops::Range;

use trefoil_kernels::{Input, Isa, Kernels, Layout, MatrixKernels, MatrixView, Scratch};

pub(crate) use crate::common::multiply;

/// The longest row of any published model.
pub(crate) const WIDEST: usize = 23040;

/// A xorshift generator.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 16) as usize % limit
    }

    /// Values whose size changes along the row, so that neighbouring blocks have different scales.
    pub(crate) fn activations(&mut self, len: usize) -> Vec<f32> {
        (0..len)
            .map(|i| (self.below(2001) as f32 - 1000.0) * (1 + i / 32 % 5) as f32 / 777.0)
            .collect()
    }
}

pub(crate) fn kernels(isa: Isa, layout: Layout) -> MatrixKernels {
    (Kernels::new(isa).unwrap().matrix)(layout)
}

pub(crate) fn prepare(isa: Isa, layout: Layout, tokens: &[Vec<f32>]) -> Vec<Input> {
    let prepare = Kernels::new(isa).unwrap().prepare;
    let mut inputs = vec![Input::default(); tokens.len()];
    for (input, token) in inputs.iter_mut().zip(tokens) {
        prepare(token, layout.input_format(), input).unwrap();
    }
    inputs
}

pub(crate) fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// Names a layout's kernels as checked on this CPU.
pub(crate) fn announce_kernels(layout: Layout) {
    for set in Isa::supported().map(|isa| kernels(isa, layout)) {
        crate::common::announce(set.gemv.id);
        crate::common::announce(set.gemm.id);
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
    // A read past the end of the weights must crash.
    #[cfg(unix)]
    let guarded = crate::common::guard::Guarded::new(matrix.data());
    #[cfg(unix)]
    let matrix = &trefoil_kernels::Matrix::new(
        matrix.layout(),
        matrix.rows(),
        matrix.cols(),
        matrix.scale(),
        guarded.as_ref(),
    )
    .unwrap();
    let mut scratch = Scratch::default();
    let shape = (matrix.layout(), matrix.rows(), matrix.cols());
    for isa in Isa::supported() {
        let (set, inputs) = (kernels(isa, matrix.layout()), prepare(isa, matrix.layout(), tokens));
        let runs = counts.clone().map(|count| (set.gemm, count));
        for (kernel, count) in runs.chain([(set.gemv, tokens.len())]) {
            let out = multiply(&kernel, matrix, rows.clone(), &inputs[..count], &mut scratch);
            let same = bits(&out) == bits(&expected[..count * rows.len()]);
            assert!(same, "{}: rows {rows:?} of {shape:?}, {count} tokens", kernel.id);
        }
    }
}
