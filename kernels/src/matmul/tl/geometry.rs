//! Where bitnet.cpp's tiling puts each weight.
//!
//! Rows are cut into tiles and columns into blocks. A *piece* is the cells of one vector of rows in
//! one block. Pieces are stored by tile, then by block, then by vector.

use super::index::{ENTRY_BYTES, lut_index};
use super::{ENTRIES, VECTOR_ROWS};
use crate::matmul::matrix::MAX_COLS;
use crate::{Layout, MatrixView, Tiling};

/// TL2 stores the columns that do not fill a block as pairs, in blocks of this many.
const TAIL_BLOCK: usize = 32;
/// The most columns that TL2 stores as pairs.
const MAX_TAIL: usize = 256;
/// The cells whose signs share 32 bytes.
pub(super) const SIGN_CELLS: usize = 4;

/// The order of the bytes in a piece.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packing {
    /// TL2: cells in order, with their signs stored apart.
    Triples,
    /// TL2's last columns: cells in order.
    Pairs,
    /// TL1 with 32 rows a vector: the first 16 rows of two cells, then the other 16.
    SplitPairs,
    /// TL1 with 64 rows a vector: the cells of two pieces alternate.
    AlternatePairs,
}

impl Packing {
    /// The weights that a nibble stands for.
    pub(super) const fn trits(self) -> usize {
        if matches!(self, Self::Triples) { 3 } else { 2 }
    }

    /// Which byte of a cell a row has. TL2 swaps the middle two groups of eight.
    #[inline(always)]
    pub(super) fn lane(self, row: usize) -> usize {
        match self {
            Self::Triples | Self::Pairs => row % 8 + 8 * (row / 16 % 2) + 16 * (row / 8 % 2),
            Self::SplitPairs | Self::AlternatePairs => row % VECTOR_ROWS,
        }
    }

    /// The byte of a row's `cell`, from the start of its piece.
    #[inline(always)]
    pub(super) fn byte(self, row: usize, cell: usize) -> usize {
        match self {
            Self::Triples | Self::Pairs => 32 * cell + self.lane(row),
            Self::SplitPairs => 64 * (cell / 2) + 32 * (row / 16 % 2) + 16 * (cell % 2) + row % 16,
            Self::AlternatePairs => 64 * cell + row % 64,
        }
    }
}

/// A range of columns that are all packed in one way.
#[derive(Clone, Copy)]
pub(super) struct Section {
    pub(super) packing: Packing,
    pub(super) first_col: usize,
    pub(super) blocks: usize,
    pub(super) block_cells: usize,
    pub(super) tile_vectors: usize,
    /// Where its cells start and end. Signs, if it has any, follow them.
    pub(super) start: usize,
    pub(super) end: usize,
}

impl Section {
    pub(super) fn block_cols(&self) -> usize {
        self.block_cells * 2 * self.packing.trits()
    }

    /// Where the cells of a piece start, and where its signs do.
    #[inline(always)]
    pub(super) fn piece(&self, tile: usize, block: usize, vector: usize) -> (usize, usize) {
        let vector = if self.packing == Packing::AlternatePairs { vector & !1 } else { vector };
        let index = (tile * self.blocks + block) * self.tile_vectors + vector;
        let offset = index * self.block_cells * VECTOR_ROWS;
        (self.start + offset, self.end + offset / SIGN_CELLS)
    }
}

/// A tiling applied to a shape, which is padded with zero weights until the tiling divides it.
pub(crate) struct Geometry {
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    /// The bytes that hold weights. In a file, the scale comes next.
    pub(crate) bytes: usize,
    sections: [Option<Section>; 2],
}

impl Geometry {
    /// `None` unless the layout is TL1 or TL2, with a tiling that the format allows.
    pub(crate) fn new(layout: Layout, rows: usize, cols: usize) -> Option<Self> {
        // `unit` is the fewest columns that the packing can store.
        let (Tiling { rows: tile_rows, cols: block_cols, vector_rows }, packing, unit) =
            match layout {
                Layout::Tl1(tiling) if tiling.vector_rows == 32 => (tiling, Packing::SplitPairs, 8),
                Layout::Tl1(tiling) if tiling.vector_rows == 64 => {
                    (tiling, Packing::AlternatePairs, 4)
                }
                Layout::Tl2(tiling) if tiling.vector_rows == 32 => (tiling, Packing::Triples, 24),
                _ => return None,
            };
        let sized = rows > 0 && [cols, block_cols].iter().all(|n| (1..=MAX_COLS).contains(n));
        if !sized || !tile_rows.is_multiple_of(vector_rows) || !block_cols.is_multiple_of(unit) {
            return None;
        }
        let rows = rows.checked_next_multiple_of(tile_rows)?;
        let tail = (cols % block_cols).next_multiple_of(TAIL_BLOCK);
        let (blocks, tail) = if packing == Packing::Triples && tail <= MAX_TAIL && tail < block_cols
        {
            (cols / block_cols, tail)
        } else {
            (cols.div_ceil(block_cols), 0)
        };
        let cols = blocks * block_cols + tail;
        // Nothing below can overflow if this does not, nor can any position in the tables if the
        // last one does not.
        rows.checked_mul(5 * (cols + MAX_TAIL))?;
        lut_index(cols / 2, ENTRIES - 1, ENTRIES * ENTRY_BYTES, ENTRIES).ok()?;

        let section = |packing: Packing, first_col, blocks, block_cols: usize, start| {
            let block_cells = block_cols / (2 * packing.trits());
            let tile_vectors = tile_rows / VECTOR_ROWS;
            let end = start + rows * blocks * block_cells;
            Section { packing, first_col, blocks, block_cells, tile_vectors, start, end }
        };
        let main = section(packing, 0, blocks, block_cols, 0);
        if packing != Packing::Triples {
            return Some(Self { rows, cols, bytes: main.end, sections: [Some(main), None] });
        }
        let signs_end = main.end + main.end / SIGN_CELLS;
        let pairs = section(Packing::Pairs, cols - tail, tail / TAIL_BLOCK, TAIL_BLOCK, signs_end);
        // bitnet.cpp leaves room for the longest tail: 5 × (cols - 256) / 24 + 64 bytes a row.
        let bytes = (rows * (5 * cols + MAX_TAIL) / 24).next_multiple_of(32);
        Some(Self { rows, cols, bytes, sections: [Some(main), Some(pairs)] })
    }

    /// Panics unless the matrix is TL1 or TL2.
    pub(super) fn of(matrix: &MatrixView) -> Self {
        Self::new(matrix.layout, matrix.rows, matrix.cols).expect("the matrix is TL1 or TL2")
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = &Section> {
        self.sections.iter().flatten().filter(|section| section.blocks > 0)
    }
}
