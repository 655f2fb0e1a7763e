//! One line of a file's directory of tensors.

use crate::{TensorFault, TensorType};

/// A tensor as the directory describes it, before its type id is understood.
pub(crate) struct Entry {
    pub name: String,
    pub shape: Vec<usize>,
    pub type_id: u32,
    /// From the start of the file, once the whole header has been read.
    pub offset: u64,
    /// The bytes up to the next tensor, or to the end of the file.
    pub span: u64,
    pub is_last: bool,
}

impl Entry {
    pub(crate) fn end(&self, ty: TensorType) -> Result<u64, TensorFault> {
        let size = ty.byte_size(&self.shape)? as u64;
        self.offset.checked_add(size).ok_or(TensorFault::Overflow)
    }
}
