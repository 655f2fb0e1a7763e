//! From the types that files name to the kernels' layouts, and to floats.

use std::fmt;

use half::{bf16, f16};
use trefoil_gguf::TensorType;
use trefoil_kernels::Layout;

/// How a tensor's values are stored.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    /// One of GGUF's types. Its floats are those of safetensors too.
    Typed(TensorType),
    /// A type that only safetensors has.
    Other(safetensors::Dtype),
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Typed(ty) => ty.fmt(f),
            Self::Other(dtype) => dtype.fmt(f),
        }
    }
}

/// The layout of a type's matrices. `None` for TL1 and TL2, whose layouts need a tiling too.
pub fn untiled_layout(ty: TensorType) -> Option<Layout> {
    Some(match ty {
        TensorType::F32 => Layout::F32,
        TensorType::F16 => Layout::F16,
        TensorType::BF16 => Layout::Bf16,
        TensorType::I2_S => Layout::I2s,
        TensorType::TL1 | TensorType::TL2 => return None,
        TensorType::TQ1_0 => Layout::Tq1_0,
        TensorType::TQ2_0 => Layout::Tq2_0,
        TensorType::Q1_0 => Layout::Q1_0,
        TensorType::Q2_0 => Layout::Q2_0,
        TensorType::PQ2_0 => Layout::Pq2_0,
        TensorType::PTQ1_0 => Layout::Ptq1_0,
        TensorType::Q4_0 => Layout::Q4_0,
        TensorType::Q4_1 => Layout::Q4_1,
        TensorType::Q5_0 => Layout::Q5_0,
        TensorType::Q5_1 => Layout::Q5_1,
        TensorType::Q8_0 => Layout::Q8_0,
        TensorType::IQ4_NL => Layout::Iq4_Nl,
        TensorType::Q2_K => Layout::Q2_K,
        TensorType::Q3_K => Layout::Q3_K,
        TensorType::Q4_K => Layout::Q4_K,
        TensorType::Q5_K => Layout::Q5_K,
        TensorType::Q6_K => Layout::Q6_K,
        TensorType::IQ4_XS => Layout::Iq4_Xs,
        TensorType::IQ3_S => Layout::Iq3_S,
        TensorType::IQ3_XXS => Layout::Iq3_Xxs,
        TensorType::IQ2_S => Layout::Iq2_S,
        TensorType::IQ2_XS => Layout::Iq2_Xs,
        TensorType::IQ2_XXS => Layout::Iq2_Xxs,
        TensorType::IQ1_M => Layout::Iq1_M,
        TensorType::IQ1_S => Layout::Iq1_S,
        TensorType::MXFP4 => Layout::Mxfp4,
    })
}

/// Fills a slice with the floats that start at the given index of a tensor's bytes.
pub(crate) type Decode = fn(&[u8], usize, &mut [f32]);

/// For F32, F16 and BF16, a function from bytes and the index of a first value to floats.
pub fn float_decoder(layout: Layout) -> Option<Decode> {
    Some(match layout {
        Layout::F32 => |data, first, out| decode(data, first, out, f32::from_le_bytes),
        Layout::F16 => |data, first, out| {
            decode(data, first, out, |bytes| f16::from_le_bytes(bytes).to_f32_const())
        },
        Layout::Bf16 => {
            |data, first, out| decode(data, first, out, |bytes| bf16::from_le_bytes(bytes).to_f32())
        }
        _ => return None,
    })
}

fn decode<const N: usize>(
    data: &[u8],
    first: usize,
    out: &mut [f32],
    convert: impl Fn([u8; N]) -> f32,
) {
    for (out, &bytes) in out.iter_mut().zip(&data.as_chunks().0[first..]) {
        *out = convert(bytes);
    }
}
