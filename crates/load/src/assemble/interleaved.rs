//! gpt-oss's experts in safetensors, which kernels cannot use in place. The rows of gate and up take
//! turns. Floats are transposed, and MXFP4 has its scales apart and its nibbles in another order.

use bytes::Bytes;
use safetensors::Dtype;
use trefoil_kernels::Layout;
use trefoil_model::{Linear, Role, Size};

use super::Assembler;
use super::encoding::{Encoding, untiled_layout};
use super::experts::{Shape, stacked_name};
use super::lazy::{LazyWeight, Repack};
use super::stored::Stored;
use crate::error::Problem;

/// The weights in a block of MXFP4, and the bytes of their nibbles.
const BLOCK: usize = 32;
const NIBBLE_BYTES: usize = BLOCK / 2;

/// Where one expert's projection lies in its stored tensor.
#[derive(Clone)]
pub(crate) struct Interleaving {
    /// Its first row, and the distance to each next one.
    first: usize,
    step: usize,
    /// An exponent for each block, if the weights are MXFP4.
    scales: Option<Bytes>,
}

impl Interleaving {
    /// The matrix, in GGUF's form.
    pub(super) fn repack(&self, data: &[u8], rows: usize, cols: usize) -> Vec<u8> {
        let height = rows * self.step;
        let mut out = Vec::with_capacity(self.repacked_bytes(data));
        for row in (self.first..height).step_by(self.step) {
            let Some(scales) = &self.scales else {
                let size = data.len() / (height * cols);
                (0..cols).for_each(|col| out.extend(&data[(col * height + row) * size..][..size]));
                continue;
            };
            for block in row * cols / BLOCK..(row + 1) * cols / BLOCK {
                let (low, high) = data[block * NIBBLE_BYTES..][..NIBBLE_BYTES].split_at(8);
                out.push(scales[block]);
                for (low, high) in low.iter().zip(high) {
                    out.extend([low & 0x0f | high << 4, low >> 4 | high & 0xf0]);
                }
            }
        }
        out
    }

    pub(super) fn repacked_bytes(&self, data: &[u8]) -> usize {
        (data.len() + self.scales.as_ref().map_or(0, Bytes::len)) / self.step
    }

    pub(super) fn is_mxfp4(&self) -> bool {
        self.scales.is_some()
    }
}

impl Assembler<'_> {
    pub(super) fn interleaved_experts(
        &mut self,
        role: Role,
        [count, rows, cols]: &Shape,
    ) -> Result<Vec<Linear<LazyWeight>>, Problem> {
        let first = usize::from(role == Role::ExpertUp);
        let step = if role == Role::ExpertDown { 1 } else { 2 };
        let height = Size { value: step * rows.value, origin: format!("{step} x {}", rows.origin) };
        let stack = format!("{}.{}", self.model.family.experts_module, stacked_name(role));
        let mut part = |ending: &str| {
            let name = format!("{stack}{ending}");
            self.take_for(role, &name).map_or_else(|| self.unused.require_named(&name), Ok)
        };
        let (tensors, mut scales) = match part("_scales") {
            Ok(scales) => (part("_blocks")?.unstack(count)?, scales.unstack(count)?.into_iter()),
            Err(_) => (part("")?.unstack(count)?, Vec::new().into_iter()),
        };
        let biases = part("_bias")?.unstack(count)?;

        let linear = |(tensor, bias): (Stored, Stored)| {
            let scales = scales.next();
            let layout = match &scales {
                Some(scales) => mxfp4_layout(&tensor, scales, &height, cols)?,
                None => float_layout(&tensor, &height, cols)?,
            };
            let scales = scales.map(|scales| scales.data);
            let repack = Some(Repack::Interleaved(Interleaving { first, step, scales }));
            let weight = LazyWeight::in_place(tensor, layout, rows.value, cols.value);
            let bias = bias.vector(&height)?.into_iter().skip(first).step_by(step).collect();
            Ok(Linear { bias: Some(bias), ..Linear::plain(LazyWeight { repack, ..weight }) })
        };
        tensors.into_iter().zip(biases).map(linear).collect()
    }
}

fn float_layout(tensor: &Stored, rows: &Size, cols: &Size) -> Result<Layout, Problem> {
    let [found_cols, found_rows] = tensor.dimensions()?;
    tensor.expect(found_cols, "rows", cols)?;
    tensor.expect(found_rows, "columns", rows)?;
    let layout = if let Encoding::Typed(ty) = tensor.encoding { untiled_layout(ty) } else { None };
    layout.ok_or_else(|| tensor.wrong_type("F32, F16 or BF16"))
}

fn mxfp4_layout(
    blocks: &Stored,
    scales: &Stored,
    rows: &Size,
    cols: &Size,
) -> Result<Layout, Problem> {
    if let Some(odd) = [blocks, scales].iter().find(|it| it.encoding != Encoding::Other(Dtype::U8))
    {
        return Err(odd.wrong_type("U8"));
    }
    let [found_rows, found_blocks] = scales.dimensions()?;
    scales.expect(found_rows, "rows", rows)?;
    scales.expect(found_blocks.saturating_mul(BLOCK), "weights in a row", cols)?;
    if blocks.shape != [found_rows, found_blocks, NIBBLE_BYTES] {
        return Err(blocks.fault(format!("must have {NIBBLE_BYTES} bytes for each of its scales")));
    }
    Ok(Layout::Mxfp4)
}
