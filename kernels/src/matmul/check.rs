//! Checking that bytes are a matrix, by the rules of their layout.

use super::matrix::{MAX_COLS, Matrix, MatrixError};
use super::{block, i2s, tl};
use crate::Layout;

impl<D: AsRef<[u8]>> Matrix<D> {
    /// Checks that `data` holds `rows` rows of `cols` weights.
    ///
    /// `scale` multiplies every weight. For I2_S, TL1 and TL2 it is the tensor's one scale, which
    /// kernels do not read from `data`; for other layouts it is normally 1.
    ///
    /// A tiling that does not divide the shape means that `data` is padded, as
    /// [`crate::ternary::pack`] pads it.
    pub fn new(
        layout: Layout,
        rows: usize,
        cols: usize,
        scale: f32,
        data: D,
    ) -> Result<Self, MatrixError> {
        let needed = byte_len(layout, rows, cols).ok_or(MatrixError::shape(layout, rows, cols))?;
        let found = data.as_ref().len();
        if found < needed {
            return Err(MatrixError::Size { needed, found });
        }
        if !scale.is_finite() {
            return Err(MatrixError::Scale(scale));
        }
        Ok(Self { layout, input_format: layout.input_format(), rows, cols, scale, data })
    }

    /// Scans the weights for codes that the layout does not have, and scales that are not finite.
    ///
    /// Kernels are memory-safe without this, but their results would mean nothing.
    pub fn check_values(&self) -> Result<(), MatrixError> {
        match self.layout {
            Layout::I2s => i2s::check_codes(&self.view()),
            Layout::Tl1(_) | Layout::Tl2(_) => tl::check_indices(&self.view()),
            _ => block::check_scales(&self.view()),
        }
    }
}

fn byte_len(layout: Layout, rows: usize, cols: usize) -> Option<usize> {
    if rows == 0 || cols == 0 || cols > MAX_COLS {
        return None;
    }
    if layout == Layout::I2s {
        return i2s::byte_len(rows, cols);
    }
    if matches!(layout, Layout::Tl1(_) | Layout::Tl2(_)) {
        return Some(tl::Geometry::new(layout, rows, cols)?.bytes);
    }
    let (weights, bytes) = layout.block()?;
    cols.is_multiple_of(weights).then_some(cols / weights * bytes)?.checked_mul(rows)
}
