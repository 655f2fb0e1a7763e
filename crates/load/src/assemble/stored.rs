//! A tensor as either format stores it.

use bytes::Bytes;
use trefoil_model::Size;

use crate::Problem;
use crate::assemble::encoding::{Decode, Encoding, float_decoder, untiled_layout};

/// A tensor whose bytes are known to fit its shape.
#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) name: String,
    pub(crate) encoding: Encoding,
    /// The row length comes last.
    pub(crate) shape: Vec<usize>,
    pub(crate) data: Bytes,
}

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
        let decoder = match self.encoding {
            Encoding::Typed(ty) => untiled_layout(ty).and_then(float_decoder),
            Encoding::Other(_) => None,
        };
        decoder.ok_or_else(|| self.wrong_type("F32, F16 or BF16"))
    }

    /// The values of a vector.
    pub(crate) fn vector(&self, len: &Size) -> Result<Vec<f32>, Problem> {
        let [found] = self.dimensions()?;
        self.expect(found, "values", len)?;
        self.finite_values(found)
    }

    /// The values of a table that has any number of rows.
    pub(crate) fn table(&self, cols: &Size) -> Result<Vec<f32>, Problem> {
        self.expect(self.shape.last().copied().unwrap_or(0), "columns", cols)?;
        self.finite_values(self.shape.iter().product())
    }

    /// The values of a convolution's filter, with one row for each tap.
    pub(crate) fn taps(mut self, channels: &Size, taps: &Size) -> Result<Vec<f32>, Problem> {
        // PyTorch also says how many channels each one reads.
        if let [_, 1, _] = self.shape[..] {
            self.shape.remove(1);
        }
        let [rows, cols] = self.dimensions()?;
        self.expect(rows, "channels", channels)?;
        self.expect(cols, "taps", taps)?;
        let values = self.finite_values(rows * cols)?;
        Ok((0..values.len()).map(|index| values[index % rows * cols + index / rows]).collect())
    }

    /// Cuts a matrix into runs of rows, which share its bytes.
    pub(crate) fn split_rows<'a>(
        mut self,
        parts: impl Iterator<Item = &'a Size> + Clone,
    ) -> Result<Vec<Self>, Problem> {
        let [rows, cols] = self.dimensions()?;
        let origins: Vec<_> = parts.clone().map(|part| part.origin.as_str()).collect();
        let value = parts.clone().fold(0, |sum: usize, part| sum.saturating_add(part.value));
        self.expect(rows, "rows", &Size { value, origin: origins.join(" + ") })?;
        if !matches!(self.encoding, Encoding::Typed(ty) if ty.block().is_some()) {
            return Err(self.wrong_type("one whose rows can be cut apart, as it is fused"));
        }
        let row_bytes = self.data.len() / rows;
        let pieces = parts.map(|part| Self {
            data: self.data.split_to(part.value * row_bytes),
            shape: vec![part.value, cols],
            ..self.clone()
        });
        Ok(pieces.collect())
    }

    /// Cuts a tensor along its first dimension, into parts that share its bytes.
    pub(crate) fn unstack(mut self, count: &Size) -> Result<Vec<Self>, Problem> {
        let found = if self.shape.is_empty() { 0 } else { self.shape.remove(0) };
        self.expect(found, "experts", count)?;
        if matches!(self.encoding, Encoding::Typed(ty) if ty.block().is_none()) {
            return Err(self.wrong_type("one that can be cut apart, as it holds several experts"));
        }
        let len = self.data.len() / found;
        Ok((0..found).map(|_| Self { data: self.data.split_to(len), ..self.clone() }).collect())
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
