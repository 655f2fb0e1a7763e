//! From a stored tensor to a matrix: its layout, its scale, and any repacking that it needs.

use safetensors::Dtype;
use trefoil_gguf::{SCALE_TRAILER_BYTES, TensorType};
use trefoil_kernels::ternary::tl_scale_offset;
use trefoil_kernels::{Layout, MatrixError, i2s};
use trefoil_model::{Linear, Names, Presence, Size};

use super::encoding::{Encoding, untiled_layout};
use super::lazy::{LazyWeight, Repack};
use super::stored::Stored;
use super::ternary::TRITS_PER_BYTE;
use super::{Assembler, Storage};
use crate::error::Problem;

impl Assembler<'_> {
    /// Takes a projection and its bias.
    pub(super) fn linear(
        &mut self,
        names: Names,
        rows: &Size,
        cols: &Size,
        bias: Presence,
    ) -> Result<Linear<LazyWeight>, Problem> {
        let tensor = self.unused.require(names, "weight")?;
        let ternary = |tensor, scale, repack| LazyWeight {
            scale,
            repack: Some(repack),
            ..LazyWeight::in_place(tensor, Layout::I2s, rows.value, cols.value)
        };
        let weight = match self.storage {
            Storage::Gguf(_) | Storage::Floats => self.typed(names, tensor, rows, cols)?,
            Storage::Packed { scale_divides } => {
                if tensor.encoding != Encoding::Other(Dtype::U8) {
                    return Err(tensor.wrong_type("U8, as quantization_config says it is packed"));
                }
                check_shape(&tensor, TRITS_PER_BYTE, rows, cols)?;
                let scale = self.unused.require(names, "weight_scale")?.scalar()?;
                ternary(tensor, if scale_divides { 1.0 / scale } else { scale }, Repack::Packed)
            }
            Storage::Masters => {
                check_shape(&tensor, 1, rows, cols)?;
                ternary(tensor, 1.0, Repack::Masters)
            }
        };
        let bias = self.unused.take(names, "bias", bias)?;
        let bias = bias.map(|bias| bias.vector(rows)).transpose()?;
        Ok(Linear { bias, ..Linear::plain(weight) })
    }

    /// A module's matrix, times any `scale` that the module has.
    pub(super) fn typed(
        &mut self,
        names: Names,
        tensor: Stored,
        rows: &Size,
        cols: &Size,
    ) -> Result<LazyWeight, Problem> {
        let mut weight = self.matrix(tensor, rows, cols)?;
        if self.storage.is_gguf()
            && let Some(extra) = self.unused.take(names, "scale", Presence::Optional)?
        {
            weight.scale *= extra.scalar()?;
        }
        Ok(weight)
    }

    /// A matrix in the layout that its type names.
    pub(super) fn matrix(
        &self,
        mut tensor: Stored,
        rows: &Size,
        cols: &Size,
    ) -> Result<LazyWeight, Problem> {
        if rows.value == 1 && tensor.shape.len() == 1 {
            tensor.shape.insert(0, 1);
        }
        let Encoding::Typed(ty) = tensor.encoding else {
            return Err(tensor.wrong_type("F32, F16 or BF16"));
        };
        check_shape(&tensor, 1, rows, cols)?;
        let rows = rows.value;
        let cols = cols.value;
        let layout = match (untiled_layout(ty), self.storage) {
            (Some(layout), _) => layout,
            (None, Storage::Gguf(tilings)) if ty == TensorType::TL1 => {
                Layout::Tl1(tilings.get(ty, rows, cols)?)
            }
            (None, Storage::Gguf(tilings)) => Layout::Tl2(tilings.get(ty, rows, cols)?),
            (None, _) => return Err(tensor.wrong_type("F32, F16 or BF16")),
        };
        // A matrix in memory may be padded to whole tiles, but a file's tensor may not.
        if let Layout::Tl1(tiling) | Layout::Tl2(tiling) = layout
            && tl_scale_offset(layout, rows, cols).is_none()
        {
            let cause = MatrixError::Tiling { layout, tiling, rows, cols };
            return Err(Problem::Matrix { name: tensor.name, cause });
        }
        let scale = match tensor.data.last_chunk::<SCALE_TRAILER_BYTES>() {
            Some(&[a, b, c, d, ..]) if ty.block().is_none() => f32::from_le_bytes([a, b, c, d]),
            _ => 1.0,
        };
        let straddles = layout == Layout::I2s && !cols.is_multiple_of(i2s::RUN);
        let repack = straddles.then_some(Repack::Straddling);
        Ok(LazyWeight { scale, repack, ..LazyWeight::in_place(tensor, layout, rows, cols) })
    }
}

/// Checks a matrix that keeps `packing` rows in each stored one.
fn check_shape(tensor: &Stored, packing: usize, rows: &Size, cols: &Size) -> Result<(), Problem> {
    let [found_rows, found_cols] = tensor.dimensions()?;
    tensor.expect(found_cols, "columns", cols)?;
    tensor.expect(found_rows.saturating_mul(packing), "rows", rows)
}
