//! Shapes, seeded inputs, and running a benchmark on every instruction set.

use criterion::{Bencher, Criterion, Throughput};
use trefoil_kernels::{Input, InputFormat, Isa, Kernels};

pub(crate) const WIDTH: usize = 2560;
pub(crate) const FFN: usize = 6912;
pub(crate) const HEAD_SIZE: usize = 128;
pub(crate) const QUERIES_PER_KV_HEAD: usize = 4;
pub(crate) const VOCABULARY: usize = 128_256;

/// Adds `name/ISA` for each instruction set. `run` is called only if the filter selects it.
pub(crate) fn on_every_isa(
    criterion: &mut Criterion,
    name: &str,
    elements: usize,
    mut run: impl FnMut(&mut Bencher, &Kernels),
) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(elements as u64));
    for isa in Isa::supported() {
        let kernels = Kernels::new(isa).expect("a supported instruction set has kernels");
        group.bench_function(isa.name(), |bencher| run(bencher, &kernels));
    }
    group.finish();
}

/// An endless, seeded stream.
pub(crate) fn random_bytes() -> impl Iterator<Item = u8> {
    let mut state = 1u64;
    std::iter::repeat_with(move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    })
}

/// Values between -1 and 1.
pub(crate) fn floats(len: usize) -> Vec<f32> {
    random_bytes().take(len).map(|byte| (f32::from(byte) - 127.5) / 128.0).collect()
}

pub(crate) fn inputs(
    kernels: &Kernels,
    format: InputFormat,
    tokens: usize,
    len: usize,
) -> Vec<Input> {
    let prepare = |values| {
        let mut input = Input::default();
        (kernels.prepare)(values, format, &mut input).expect("the values are finite");
        input
    };
    floats(tokens * len).chunks(len).map(prepare).collect()
}
