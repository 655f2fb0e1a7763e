//! The numbers in a tiling.

use trefoil_kernels::Tiling;
use trefoil_model::MAX_DIMENSION;

/// Rows and columns.
pub(super) type Dimensions = (usize, usize);

pub(super) fn tiling([rows, cols, vector_rows]: [usize; 3]) -> Tiling {
    Tiling { rows, cols, vector_rows }
}

pub(super) fn is_size(size: &usize) -> bool {
    (1..=MAX_DIMENSION).contains(size)
}
