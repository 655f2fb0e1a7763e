//! What the kernels' test binaries share.

// Each binary uses its own part of this.
#![allow(dead_code)]

#[cfg(unix)]
mod guard;
mod random;

use std::io::Write;
use std::ops::Range;

use proptest::test_runner::{Config, RngSeed};
pub(crate) use random::Random;
use trefoil_kernels::screen::Rotation;
use trefoil_kernels::{
    Input, InputFormat, Isa, Kernel, KernelId, Kernels, LANES, Layout, MatrixKernels, MatrixView,
    Product, Scratch,
};

/// The largest relative error of one rounding to f32.
pub(crate) const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;

/// A copy of `bytes`. Where the system allows, a read past their end crashes the test.
pub(crate) fn guarded(bytes: &[u8]) -> impl AsRef<[u8]> + use<> {
    #[cfg(unix)]
    return guard::Guarded::new(bytes);
    #[cfg(not(unix))]
    bytes.to_vec()
}

/// The same cases on every run and every CPU, and no files left behind.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(158), failure_persistence: None, ..Config::default() }
}

/// The kernels of each instruction set that this CPU runs, scalar first.
pub(crate) fn every_isa() -> impl Iterator<Item = Kernels> {
    Isa::supported().map(|isa| Kernels::new(isa).unwrap())
}

/// Returns what the scalar kernels compute, once every other set has given the same bits.
#[track_caller]
pub(crate) fn same_on_every_isa(mut compute: impl FnMut(&Kernels) -> Vec<f32>) -> Vec<f32> {
    let scalar = compute(&Kernels::new(Isa::Scalar).unwrap());
    for kernels in every_isa().filter(|kernels| kernels.isa != Isa::Scalar) {
        assert_same_bits(&compute(&kernels), &scalar, kernels.isa.name());
    }
    scalar
}

/// Unlike `==`, this tells the zeros apart. A NaN matches nothing.
#[track_caller]
pub(crate) fn assert_same_bits(found: &[f32], expected: &[f32], what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}: lengths differ");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let same = found.to_bits() == expected.to_bits() && !found.is_nan();
        assert!(same, "{what}: value {index} is {found:e}, not {expected:e}");
    }
}

/// A value from a plain formula, and how far rounding may take a kernel from it.
#[derive(Clone, Copy)]
pub(crate) struct Expected {
    pub(crate) value: f64,
    pub(crate) slack: f64,
}

impl Expected {
    /// A value that is this many roundings away, with no cancellation on the way.
    pub(crate) fn after_roundings(count: u32, value: f64) -> Self {
        Self { value, slack: f64::from(count) * ROUNDING * value.abs() }
    }
}

#[track_caller]
pub(crate) fn assert_close(found: &[f32], expected: &[Expected]) {
    assert_eq!(found.len(), expected.len());
    for (index, (&found, &Expected { value, slack })) in found.iter().zip(expected).enumerate() {
        let close = (f64::from(found) - value).abs() <= slack;
        assert!(close, "value {index} is {found:e}, not within {slack:e} of {value:e}");
    }
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

pub(crate) fn matrix_kernels(kernels: &Kernels, layout: Layout) -> MatrixKernels {
    (kernels.matrix)(layout, layout.input_format())
}

/// Scratch that an earlier call has left full of NaN.
pub(crate) fn used_scratch(kernels: &Kernels) -> Scratch {
    let rotation = Rotation::new(128);
    let mut scratch = Scratch::default();
    (kernels.rotate)(&rotation, &mut vec![f32::NAN; LANES * rotation.rotated_len()], &mut scratch);
    scratch
}

/// Prepares each run of `cols` values as a token.
pub(crate) fn prepare(
    kernels: &Kernels,
    format: InputFormat,
    values: &[f32],
    cols: usize,
) -> Vec<Input> {
    let prepare_one = |token| {
        let mut input = Input::default();
        (kernels.prepare)(token, format, &mut input).unwrap();
        input
    };
    values.chunks(cols).map(prepare_one).collect()
}

/// Runs a product into NaNs, so that an output that is skipped, or added to, shows.
pub(crate) fn multiply(
    product: &Kernel<Product>,
    matrix: &MatrixView,
    rows: Range<usize>,
    inputs: &[Input],
    scratch: &mut Scratch,
) -> Vec<f32> {
    let mut out = vec![f32::NAN; rows.len() * inputs.len()];
    (product.run)(matrix, rows, inputs, &mut out, scratch);
    out
}

/// Returns the product with the tokens in `values`, once every product of every instruction set
/// has given the same bits.
#[track_caller]
pub(crate) fn agreed_product(matrix: &MatrixView, rows: Range<usize>, values: &[f32]) -> Vec<f32> {
    same_on_every_isa(|kernels| {
        let set = kernels.for_matrix(matrix);
        let inputs = prepare(kernels, matrix.input_format(), values, matrix.cols());
        let run =
            |product| multiply(&product, matrix, rows.clone(), &inputs, &mut Scratch::default());
        let by_gemv = run(set.gemv);
        for product in set.products().skip(1) {
            assert_same_bits(&run(product), &by_gemv, &product.id.to_string());
        }
        by_gemv
    })
}

/// Tells `.ci/run` that a kernel was executed and checked.
pub(crate) fn announce(id: KernelId) {
    // The harness would swallow `println!`.
    std::io::stdout().write_all(format!("kernel ran: {id}\n").as_bytes()).unwrap();
}
