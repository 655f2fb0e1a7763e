//! Where blocks keep their scales, and the check that these are finite.

use std::ops::Range;

use half::f16;

use crate::{Layout, MatrixError, MatrixView};

/// The bytes of a block that hold its f16 scale, and its minimum if it has one.
pub(crate) fn scale_bytes(layout: Layout) -> Range<usize> {
    use Layout::*;
    match layout {
        F32 | F16 | Bf16 | I2s | Tl1(_) | Tl2(_) | Iq1_M | Mxfp4 => 0..0,
        Q1_0 | Q2_0 | Pq2_0 | Q4_0 | Q5_0 | Q8_0 | Iq4_Nl | Iq4_Xs => 0..2,
        Iq1_S | Iq2_Xxs | Iq2_Xs | Iq2_S | Iq3_Xxs | Iq3_S => 0..2,
        Q4_1 | Q5_1 | Q4_K | Q5_K => 0..4,
        Ptq1_0 => 26..28,
        Tq1_0 => 52..54,
        Tq2_0 => 64..66,
        Q2_K => 80..84,
        Q3_K => 108..110,
        Q6_K => 208..210,
    }
}

/// Refuses blocks whose scale or minimum is not finite.
pub(crate) fn check_scales(matrix: &MatrixView) -> Result<(), MatrixError> {
    let fields = scale_bytes(matrix.layout);
    let Some((weights @ 2.., bytes)) = matrix.layout.block() else { return Ok(()) };
    let blocks = matrix.data.chunks_exact(bytes).take(matrix.cols / weights * matrix.rows);
    for (index, block) in blocks.enumerate() {
        let check = |scale: f16| match scale.is_finite() {
            true => Ok(()),
            false => Err(MatrixError::BlockScale { scale: scale.into(), offset: index * bytes }),
        };
        match matrix.layout {
            Layout::Mxfp4 if block[0] == u8::MAX => check(f16::NAN)?,
            Layout::Iq1_M => {
                let nibbles = (0..4).map(|at| u16::from(block[49 + 2 * at] >> 4) << (4 * at));
                check(f16::from_bits(nibbles.sum()))?;
            }
            _ => {
                for &field in block[fields.clone()].as_chunks().0 {
                    check(f16::from_le_bytes(field))?;
                }
            }
        }
    }
    Ok(())
}
