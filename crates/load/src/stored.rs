//! A tensor as either format stores it.

use std::fmt;

use bytes::Bytes;
use half::{bf16, f16};
use trefoil_gguf::TensorType;

use crate::Problem;
use crate::shape::Size;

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

/// A tensor whose bytes are known to fit its shape.
#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) name: String,
    pub(crate) encoding: Encoding,
    /// The row length comes last.
    pub(crate) shape: Vec<usize>,
    pub(crate) data: Bytes,
}

/// Fills a slice with the floats that start at the given index of a tensor's bytes.
pub(crate) type Decode = fn(&[u8], usize, &mut [f32]);

impl Stored {
    pub(crate) fn fault(&self, fault: String) -> Problem {
        Problem::Tensor { name: self.name.clone(), fault }
    }

    pub(crate) fn wrong_type(&self, wanted: &str) -> Problem {
        self.fault(format!("has the type {}, but must be {wanted}", self.encoding))
    }

    pub(crate) fn dimensions<const RANK: usize>(&self) -> Result<[usize; RANK], Problem> {
        let wrong = |_| format!("has {} dimensions, but must have {RANK}", self.shape.len());
        self.shape[..].try_into().map_err(|error| self.fault(wrong(error)))
    }

    /// Compares one of the tensor's sizes with what the metadata says.
    pub(crate) fn expect(&self, found: usize, what: &str, size: &Size) -> Result<(), Problem> {
        if found == size.value {
            return Ok(());
        }
        Err(self.fault(format!("has {found} {what}, but {} is {}", size.origin, size.value)))
    }

    pub(crate) fn decoder(&self) -> Result<Decode, Problem> {
        Ok(match self.encoding {
            Encoding::Typed(TensorType::F32) => {
                |data, first, out| decode(data, first, out, f32::from_le_bytes)
            }
            Encoding::Typed(TensorType::F16) => |data, first, out| {
                decode(data, first, out, |bytes| f16::from_le_bytes(bytes).to_f32_const())
            },
            Encoding::Typed(TensorType::BF16) => |data, first, out| {
                decode(data, first, out, |bytes| bf16::from_le_bytes(bytes).to_f32())
            },
            _ => return Err(self.wrong_type("F32, F16 or BF16")),
        })
    }

    /// The values of a vector.
    pub(crate) fn vector(&self, len: &Size) -> Result<Vec<f32>, Problem> {
        let [found] = self.dimensions()?;
        self.expect(found, "values", len)?;
        self.finite_values(found)
    }

    /// The value of a tensor that has only one.
    pub(crate) fn scalar(&self) -> Result<f32, Problem> {
        if self.shape.iter().any(|&size| size != 1) {
            return Err(self.fault("must hold a single value".to_owned()));
        }
        Ok(self.finite_values(1)?[0])
    }

    fn finite_values(&self, len: usize) -> Result<Vec<f32>, Problem> {
        let decode = self.decoder()?;
        let mut values = vec![0.0; len];
        decode(&self.data, 0, &mut values);
        match values.iter().position(|value| !value.is_finite()) {
            Some(at) => {
                Err(self.fault(format!("has {} at index {at}; the file is damaged", values[at])))
            }
            None => Ok(values),
        }
    }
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
