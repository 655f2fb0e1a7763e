//! Checked positions in lookup tables.

/// Table entries are 16-bit sums.
pub(super) const ENTRY_BYTES: usize = size_of::<i16>();

/// A position that is in no table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum LutIndexError {
    #[error("a table of {elems_per_block} elements in {block_bytes} bytes is empty")]
    ZeroSized { block_bytes: usize, elems_per_block: usize },
    #[error("element {elem_in_block} is outside a block of {elems_per_block}")]
    OutsideBlock { elem_in_block: usize, elems_per_block: usize },
    #[error("the position of block {block_idx}, at {block_bytes} bytes a block, overflows")]
    Overflow { block_idx: usize, block_bytes: usize },
    #[error("element {elem_in_block} ends past its table of {block_bytes} bytes")]
    PastTable { elem_in_block: usize, block_bytes: usize },
}

/// The byte offset of a 16-bit element among tables that lie end to end, one in each block.
///
/// On success the element lies wholly inside its own block, and the end of that block is a valid
/// `usize`. The TL kernels find every run of tables through this. Within a table they index by a
/// masked nibble, so no byte of a file can make them read outside it.
///
/// ```
/// use trefoil_kernels::lut_index;
///
/// assert_eq!(lut_index(3, 5, 32, 16), Ok(3 * 32 + 5 * 2));
/// assert!(lut_index(3, 16, 32, 16).is_err());
/// ```
#[inline]
pub fn lut_index(
    block_idx: usize,
    elem_in_block: usize,
    block_bytes: usize,
    elems_per_block: usize,
) -> Result<usize, LutIndexError> {
    if block_bytes == 0 || elems_per_block == 0 {
        return Err(LutIndexError::ZeroSized { block_bytes, elems_per_block });
    }
    if elem_in_block >= elems_per_block {
        return Err(LutIndexError::OutsideBlock { elem_in_block, elems_per_block });
    }
    if elem_in_block >= block_bytes / ENTRY_BYTES {
        return Err(LutIndexError::PastTable { elem_in_block, block_bytes });
    }
    let start =
        block_idx.checked_mul(block_bytes).filter(|at| at.checked_add(block_bytes).is_some());
    let start = start.ok_or(LutIndexError::Overflow { block_idx, block_bytes })?;
    Ok(start + elem_in_block * ENTRY_BYTES)
}
