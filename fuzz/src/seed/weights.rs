//! Random bytes that are valid weights.

use fastrand::Rng;
use trefoil_gguf::{Tensor, TensorType};
use trefoil_kernels::ternary::tl_scale_offset;
use trefoil_kernels::{Layout, Tiling};

use crate::{one_in, pick};

/// The nibbles that I2_S, TL1 and TL2 all allow.
const NIBBLES: [u8; 7] = [0, 1, 2, 4, 5, 6, 8];
/// The trailer of those three types, which starts with the scale.
const TRAILER_BYTES: usize = 32;
/// No tensor needs to be larger to reach any code.
const MAX_BYTES: usize = 1 << 17;

/// `None` if the shape does not suit the type.
pub fn tensor(rng: &mut Rng, name: &str, ty: TensorType, shape: &[usize]) -> Option<Tensor> {
    let mut data = vec![0; ty.byte_size(shape).ok().filter(|&size| size <= MAX_BYTES)?];
    rng.fill(&mut data);
    match ty {
        TensorType::F32 => set_exponents(&mut data, 4, 0x80, 0x3e),
        TensorType::BF16 => set_exponents(&mut data, 2, 0x80, 0x3e),
        TensorType::F16 => set_exponents(&mut data, 2, 0x87, 0x30),
        TensorType::I2_S | TensorType::TL1 | TensorType::TL2 => {
            let nibble = |bits: u8| NIBBLES[usize::from(bits) % NIBBLES.len()];
            data.iter_mut().for_each(|byte| *byte = nibble(*byte >> 4) << 4 | nibble(*byte & 15));
            let trailer = data.len() - TRAILER_BYTES;
            data[trailer..][..4].copy_from_slice(&0.125f32.to_le_bytes());
        }
        // Equal blocks share one scale, which repacking and converting need.
        _ if one_in(rng, 3) => data.fill(0x21),
        // Every block keeps its f16 scales at even offsets.
        _ => set_exponents(&mut data, 2, 0x87, 0x18),
    }
    Some(Tensor::new(name, ty, shape, data))
}

/// Makes each float of `size` bytes finite and modest, through its top byte.
fn set_exponents(data: &mut [u8], size: usize, keep: u8, set: u8) {
    data.chunks_exact_mut(size).for_each(|float| float[size - 1] = float[size - 1] & keep | set);
}

/// Some tiling that divides a TL1 or TL2 matrix, if one turns up.
pub fn tiling(rng: &mut Rng, ty: TensorType, rows: usize, cols: usize) -> Option<Tiling> {
    let (layout, unit): (fn(Tiling) -> Layout, _) = match ty {
        TensorType::TL1 => (Layout::Tl1, 4),
        TensorType::TL2 => (Layout::Tl2, 24),
        _ => return None,
    };
    let random = |_| Tiling {
        rows: 32 * rng.usize(1..=rows.div_ceil(32)),
        cols: unit * rng.usize(1..=cols / unit + 4),
        vector_rows: pick(rng, &[32, 64]),
    };
    (0..1000).map(random).find(|&tiling| tl_scale_offset(layout(tiling), rows, cols).is_some())
}
