//! A matrix of weights: a shape and a layout over borrowed or shared bytes.

use super::input::GROUP_LEN;
use crate::{InputFormat, Layout, Tiling};

/// The longest row. Up to here, no integer sum over a row can overflow.
pub(crate) const MAX_COLS: usize = 1 << 20;

/// Weights whose bytes, held in `D`, are known to fit their shape.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<D> {
    pub(crate) layout: Layout,
    pub(crate) input_format: InputFormat,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) scale: f32,
    pub(crate) data: D,
}

/// What kernels take.
pub type MatrixView<'a> = Matrix<&'a [u8]>;

/// Bytes that are no valid matrix.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum MatrixError {
    #[error("{rows} rows of {cols} weights cannot be stored as {layout}")]
    Shape { layout: Layout, rows: usize, cols: usize },
    #[error(
        "{rows} rows of {cols} weights cannot be stored as {layout} with BM {}, BK {} and bm {}",
        tiling.rows,
        tiling.cols,
        tiling.vector_rows
    )]
    Tiling { layout: Layout, tiling: Tiling, rows: usize, cols: usize },
    #[error("its shape needs {needed} bytes, but it has {found}")]
    Size { needed: usize, found: usize },
    #[error("it has a scale of {0}")]
    Scale(f32),
    #[error("the block at byte {offset} has a scale of {scale}")]
    BlockScale { scale: f32, offset: usize },
    #[error("byte {offset} holds the code {code}, which {layout} does not have")]
    Code { layout: Layout, code: u8, offset: usize },
    #[error("{layout} weights cannot be multiplied with {} activations", format.name())]
    InputFormat { layout: Layout, format: InputFormat },
    #[error("rows of {cols} weights are not whole groups of {GROUP_LEN}")]
    Groups { cols: usize },
}

impl MatrixError {
    pub(crate) fn shape(layout: Layout, rows: usize, cols: usize) -> Self {
        match layout {
            Layout::Tl1(tiling) | Layout::Tl2(tiling) => {
                Self::Tiling { layout, tiling, rows, cols }
            }
            _ => Self::Shape { layout, rows, cols },
        }
    }
}

impl<D: AsRef<[u8]>> Matrix<D> {
    /// Chooses the format of the activations, from among [`Layout::input_formats`].
    pub fn with_input_format(self, format: InputFormat) -> Result<Self, MatrixError> {
        if !self.layout.input_formats().contains(&format) {
            return Err(MatrixError::InputFormat { layout: self.layout, format });
        }
        if format == InputFormat::Int8Groups && !self.cols.is_multiple_of(GROUP_LEN) {
            return Err(MatrixError::Groups { cols: self.cols });
        }
        Ok(Self { input_format: format, ..self })
    }

    /// Borrows the matrix for a kernel.
    pub fn view(&self) -> MatrixView<'_> {
        let Self { layout, input_format, rows, cols, scale, .. } = *self;
        Matrix { layout, input_format, rows, cols, scale, data: self.data.as_ref() }
    }

    /// The storage format.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The format in which its products take their activations.
    pub fn input_format(&self) -> InputFormat {
        self.input_format
    }

    /// The number of outputs.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of inputs.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The factor on every weight.
    pub fn scale(&self) -> f32 {
        self.scale
    }

    /// The stored bytes.
    pub fn data(&self) -> &D {
        &self.data
    }

    /// The bytes in a row, for layouts that are runs of whole blocks.
    pub fn row_bytes(&self) -> Option<usize> {
        let (weights, bytes) = self.layout.block()?;
        Some(self.cols / weights * bytes)
    }
}
