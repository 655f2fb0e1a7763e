//! Repacking ternary weights for the kernels that the user chose.

use trefoil_kernels::{Layout, Matrix, MatrixError, ternary};
use trefoil_load::{Checkpoint, Layer, Weight};

use crate::{Error, Result, TernaryKernel};

pub(crate) fn repack(model: &mut Checkpoint, kernel: TernaryKernel) -> Result<()> {
    let target: fn(usize, usize) -> Layout = match kernel {
        TernaryKernel::Auto => return Ok(()),
        TernaryKernel::I2s => |_, _| Layout::I2s,
        TernaryKernel::Tl1 => |rows, cols| Layout::Tl1(ternary::tl1_tiling(rows, cols)),
        TernaryKernel::Tl2 => |rows, cols| Layout::Tl2(ternary::tl2_tiling(rows, cols)),
    };
    for (index, layer) in model.weights.layers.iter_mut().enumerate() {
        let Layer { query, key, value, output, gate, up, down, .. } = layer;
        for weight in [query, key, value, output, gate, up, down].map(|linear| &mut linear.weight) {
            let (from, to) = (weight.layout(), target(weight.rows(), weight.cols()));
            if from.name() == to.name() {
                continue;
            }
            let refuse = |problem| {
                Error::invalid("kernel", format!("{to} cannot run layer {index}: {problem}"))
            };
            let scale = ternary::single_scale(&weight.view()).ok_or_else(|| {
                refuse(format!("its {from} weights are not ternary with one scale"))
            })?;
            *weight = convert(weight, to, scale).map_err(|error| refuse(error.to_string()))?;
            model.repacked_bytes += weight.data().len();
        }
    }
    Ok(())
}

fn convert(weight: &Weight, to: Layout, scale: f32) -> Result<Weight, MatrixError> {
    let (rows, cols) = (weight.rows(), weight.cols());
    let fill = |row, trits: &mut [i8]| ternary::read_row(&weight.view(), row, trits);
    let bytes = ternary::pack(to, rows, cols, scale, fill)?;
    Matrix::new(to, rows, cols, scale, bytes.into())
}
