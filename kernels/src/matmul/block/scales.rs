//! Where blocks keep their scales, and the check that these are finite.

use std::ops::Range;

use half::f16;

use crate::{Layout, MatrixError, MatrixView};

/// The bytes of a block that hold its f16 scale, and its minimum if it has one.
pub(crate) fn scale_bytes(layout: Layout) -> Range<usize> {
    use Layout::*;
    match layout {
        F32 | F16 | Bf16 | I2s | Tl1(_) | Tl2(_) => 0..0,
        Q1_0 | Q2_0 | Pq2_0 | Q4_0 | Q5_0 | Q8_0 | Iq4_Nl => 0..2,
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
    let Some((weights, bytes)) = matrix.layout.block().filter(|_| !fields.is_empty()) else {
        return Ok(());
    };
    let blocks = matrix.data.chunks_exact(bytes).take(matrix.cols / weights * matrix.rows);
    for (index, block) in blocks.enumerate() {
        for &field in block[fields.clone()].as_chunks().0 {
            let scale = f16::from_le_bytes(field);
            if !scale.is_finite() {
                return Err(MatrixError::BlockScale { scale: scale.into(), offset: index * bytes });
            }
        }
    }
    Ok(())
}
