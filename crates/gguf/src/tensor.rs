//! A tensor, with and without its bytes.

use std::fmt;

use bytes::Bytes;

use crate::TensorType;

/// A tensor's entry in the directory: all that a [`Writer`](crate::Writer) needs in advance.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TensorInfo {
    /// Such as `blk.0.attn_q.weight`.
    pub name: String,
    /// How the weights are encoded.
    pub ty: TensorType,
    /// In GGUF's order: the row length, then the number of rows.
    pub shape: Vec<usize>,
}

impl TensorInfo {
    /// Describes a tensor. The writer checks that the shape suits the type.
    pub fn new(name: impl Into<String>, ty: TensorType, shape: impl Into<Vec<usize>>) -> Self {
        Self { name: name.into(), ty, shape: shape.into() }
    }
}

/// A tensor and its bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    /// Such as `blk.0.attn_q.weight`.
    pub name: String,
    /// How the weights are encoded.
    pub ty: TensorType,
    /// In GGUF's order: the row length, then the number of rows. No dimension read is zero.
    pub shape: Vec<usize>,
    /// When read, a slice of the file, exactly [`TensorType::byte_size`] long, that starts a
    /// multiple of 8 bytes into it.
    pub data: Bytes,
}

impl Tensor {
    /// Makes a tensor for a [`Draft`](crate::Draft), which checks its size when it is written.
    pub fn new(
        name: impl Into<String>,
        ty: TensorType,
        shape: impl Into<Vec<usize>>,
        data: impl Into<Bytes>,
    ) -> Self {
        Self { name: name.into(), ty, shape: shape.into(), data: data.into() }
    }

    /// Its entry in the directory.
    pub fn info(&self) -> TensorInfo {
        TensorInfo::new(&self.name, self.ty, &*self.shape)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, ty, shape, data } = self;
        write!(f, "Tensor({name:?}, {ty}, {shape:?}, {} bytes)", data.len())
    }
}
