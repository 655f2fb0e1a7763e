//! Why a model is not converted.

use std::path::{Path, PathBuf};

use trefoil_gguf::{TensorType, WriteError};
use trefoil_load::{LazyWeight, LoadError, Problem};

/// Why a model is not converted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum ConvertError {
    /// The model is missing, damaged or not supported.
    #[error(transparent)]
    Load(#[from] LoadError),
    /// The output failed. The caller adds its name.
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error("{model}: has {part}, for which GGUF has no key; run the folder as it is")]
    Inexpressible { model: PathBuf, part: &'static str },
    #[error("{model}: tensor {tensor:?} cannot become {ty}: {why}")]
    Refused { model: PathBuf, tensor: String, ty: TensorType, why: Refusal },
}

/// Why a tensor cannot take a type without losing more than that type promises.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Refusal {
    #[error("it has {rows} rows of {cols} weights, and {needs}; choose another type")]
    Shape { rows: usize, cols: usize, needs: String },
    #[error("it is already quantized, as {0}; convert the float model that it was made from")]
    Quantized(TensorType),
    #[error("it is ternary, so it would grow and lose accuracy; choose i2_s, tq2_0 or q2_0")]
    Ternary,
    #[error(
        "row {row} has weights of {first} and {second}, so it is not ternary; choose f16, q8_0 \
         or q4_k_m"
    )]
    NotTernary { row: usize, first: f32, second: f32 },
    #[error(
        "the scales {first} and {second} would have to become one, at row {row}; choose a type \
         with smaller blocks, such as q2_0"
    )]
    Scales { row: usize, first: f32, second: f32 },
    #[error("row {row} has the code 3, which is +2 and so not ternary; choose q2_0, pq2_0 or q8_0")]
    Code3 { row: usize },
    #[error("its scale of {0:e} is outside the range of f16; choose i2_s, tl1 or tl2")]
    ScaleRange(f32),
    #[error("row {row} has a weight of {weight:e}, which overflows the type's f16 numbers")]
    Overflow { row: usize, weight: f32 },
    #[error("row {row} has a weight of {weight}; the file is damaged")]
    NotFinite { row: usize, weight: f32 },
    #[error("it has a separate scale of {0}, which its type cannot hold")]
    SeparateScale(f32),
}

/// An error of one matrix, before it is given its names.
pub(crate) enum Failure {
    Damaged(Problem),
    Refused(Refusal),
    Write(WriteError),
}

impl From<Refusal> for Failure {
    fn from(why: Refusal) -> Self {
        Self::Refused(why)
    }
}

impl From<WriteError> for Failure {
    fn from(cause: WriteError) -> Self {
        Self::Write(cause)
    }
}

impl Failure {
    pub(crate) fn about(self, model: &Path, weight: &LazyWeight, ty: TensorType) -> ConvertError {
        let model = model.to_owned();
        let tensor = weight.name().to_owned();
        match self {
            Self::Damaged(problem) => invalid(model, problem),
            Self::Refused(why) => ConvertError::Refused { model, tensor, ty, why },
            Self::Write(cause) => cause.into(),
        }
    }
}

pub(crate) fn invalid(path: PathBuf, problem: impl Into<Problem>) -> ConvertError {
    LoadError::Invalid { path, problem: Box::new(problem.into()) }.into()
}
