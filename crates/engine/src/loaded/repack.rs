//! Repacking ternary weights for the kernels that the user chose.

use std::collections::BTreeSet;

use trefoil_kernels::{InputFormat, Kernels, Layout, Matrix, ternary};
use trefoil_model::{ModelSpec, Weight, Weights};

use crate::exec::Pool;
use crate::types::{Error, Result, TernaryKernel};

/// The layouts of the matrices that are multiplied, as kernels' ids name them.
pub(crate) struct Layouts {
    /// Those that a repack replaces.
    pub(crate) projections: BTreeSet<&'static str>,
    pub(crate) others: BTreeSet<&'static str>,
}

impl Layouts {
    pub(crate) fn of(spec: &ModelSpec, weights: &Weights, kernels: &Kernels) -> Self {
        let layout = |weight: &Weight| kernels.for_matrix(weight).products().map(|it| it.id.layout);
        Self {
            projections: weights.projections().flat_map(|(_, weight)| layout(weight)).collect(),
            others: other_matrices(spec, weights).flat_map(layout).collect(),
        }
    }
}

/// The matrices that are multiplied, besides the layers' projections.
pub(crate) fn other_matrices<'a>(
    spec: &ModelSpec,
    weights: &'a Weights,
) -> impl Iterator<Item = &'a Weight> {
    let own = weights.own_embeddings.iter().map(|own| &own.projection.weight);
    let pooled = weights.pooled.values().map(|linear| &linear.weight);
    own.chain(pooled).chain(spec.generates.then(|| weights.head()))
}

/// Whether a repack would change these weights' logits. I2_S, TL1 and TL2 all round activations
/// with one scale a token; a block type, such as TQ2_0, rounds and sums them block by block.
pub(crate) fn changes_bits(weights: &Weights) -> bool {
    weights.projections().any(|(_, weight)| weight.input_format() != InputFormat::Int8)
}

/// Brings every projection into the kernel's layout, and returns the bytes that this took.
pub(crate) fn repack(
    pool: &mut Pool,
    weights: &mut Weights,
    kernel: TernaryKernel,
) -> Result<usize> {
    let target: fn(rows: usize, cols: usize) -> Layout = match kernel {
        TernaryKernel::Auto => return Ok(0),
        TernaryKernel::I2s => |_, _| Layout::I2s,
        TernaryKernel::Tl1 => |rows, cols| Layout::Tl1(ternary::tl1_tiling(rows, cols)),
        TernaryKernel::Tl2 => |rows, cols| Layout::Tl2(ternary::tl2_tiling(rows, cols)),
    };
    let layout_for = |weight: &Weight| target(weight.rows(), weight.cols());
    let mut others: Vec<_> = weights.projections_mut().collect();
    others.retain(|(_, weight)| weight.layout().name() != layout_for(weight).name());

    let mut bytes = 0;
    // A few at a time, so that weights in our own memory are freed as they are replaced.
    for some in others.chunks_mut(4 * pool.threads()) {
        let repacked = pool.map(some, |(layer, weight)| {
            let to = layout_for(weight);
            convert(weight, to).map_err(|problem| {
                Error::invalid("kernel", format!("{to} cannot run layer {layer}: {problem}"))
            })
        });
        let repacked: Vec<_> = repacked.collect::<Result<_>>()?;
        for ((_, weight), new) in some.iter_mut().zip(repacked) {
            bytes += new.data().len();
            **weight = new;
        }
    }
    Ok(bytes)
}

fn convert(weight: &Weight, to: Layout) -> Result<Weight, String> {
    let scale = ternary::single_scale(&weight.view())
        .ok_or_else(|| format!("its {} weights are not ternary with one scale", weight.layout()))?;
    let fill = |row, trits: &mut [i8]| ternary::read_row(&weight.view(), row, trits);
    ternary::pack(to, weight.rows(), weight.cols(), scale, fill)
        .and_then(|bytes| Matrix::new(to, weight.rows(), weight.cols(), scale, bytes.into()))
        .map_err(|error| error.to_string())
}
