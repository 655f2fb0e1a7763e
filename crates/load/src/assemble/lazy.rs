//! Matrices that are repacked and scanned only when asked for, so that a converter can hold one at
//! a time.

use std::path::PathBuf;

use trefoil_gguf::{Gguf, SCALE_TRAILER_BYTES, TensorType};
use trefoil_kernels::{Layout, Matrix, i2s};

use crate::assemble::encoding::Encoding;
use crate::assemble::stored::Stored;
use crate::assemble::ternary::{self, TRITS_PER_BYTE};
use crate::{Checkpoint, Problem, Weight};

/// A model whose metadata and shapes are checked, but whose matrices are not yet read.
pub struct LazyCheckpoint {
    /// The model. Its norms are as stored, however small their gains.
    pub checkpoint: Checkpoint<LazyWeight>,
    /// Where it came from.
    pub origin: Origin,
}

/// The form in which a model is stored.
pub enum Origin {
    /// A GGUF file, with all its parts.
    Gguf(Gguf),
    /// A Hugging Face folder.
    Folder(PathBuf),
}

/// A matrix of a known shape, still as its file has it.
#[derive(Clone)]
pub struct LazyWeight {
    pub(crate) tensor: Stored,
    pub(crate) layout: Layout,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    /// Masters get theirs when they are rounded.
    pub(crate) scale: f32,
    pub(crate) repack: Option<Repack>,
}

/// Why a ternary tensor cannot be used in place.
#[derive(Clone, Copy)]
pub(crate) enum Repack {
    Straddling,
    Packed,
    Masters,
}

impl LazyWeight {
    /// Repacks the matrix if need be, and checks its values.
    pub fn load(&self) -> Result<Weight, Problem> {
        let Self { ref tensor, layout, rows, cols, scale, repack } = *self;
        let (data, scale) = match repack {
            None => (tensor.data.clone(), scale),
            Some(Repack::Straddling) => (ternary::realign(tensor, rows, cols)?.into(), scale),
            Some(Repack::Packed) => (ternary::from_packed(tensor, rows, cols)?.into(), scale),
            Some(Repack::Masters) => {
                ternary::from_masters(tensor, rows, cols).map(|(data, mean)| (data.into(), mean))?
            }
        };
        Matrix::new(layout, rows, cols, scale, data)
            .and_then(|matrix| matrix.check_values().map(|()| matrix))
            .map_err(|cause| Problem::Matrix { name: tensor.name.clone(), cause })
    }

    /// Its name in the file. A tied head has the embedding's.
    pub fn name(&self) -> &str {
        &self.tensor.name
    }

    /// The layout that it has once loaded.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The GGUF type of that layout.
    pub fn tensor_type(&self) -> TensorType {
        match (self.repack, self.tensor.encoding) {
            (None, Encoding::Typed(ty)) => ty,
            _ => TensorType::I2_S,
        }
    }

    /// The number of outputs.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of inputs.
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The memory that loading it takes.
    pub(crate) fn repacked_bytes(&self) -> usize {
        let row_bytes = self.cols.next_multiple_of(i2s::RUN) / TRITS_PER_BYTE;
        self.repack.map_or(0, |_| self.rows * row_bytes + SCALE_TRAILER_BYTES)
    }
}

/// The form in which a load leaves its matrices.
pub(crate) trait Form: Clone {
    /// Whether the model is to be run, not copied.
    const RUNS: bool;

    fn from_lazy(weight: LazyWeight) -> Result<Self, Problem>;

    fn row_count(&self) -> usize;
}

impl Form for Weight {
    const RUNS: bool = true;

    fn from_lazy(weight: LazyWeight) -> Result<Self, Problem> {
        weight.load()
    }

    fn row_count(&self) -> usize {
        self.rows()
    }
}

impl Form for LazyWeight {
    const RUNS: bool = false;

    fn from_lazy(weight: LazyWeight) -> Result<Self, Problem> {
        Ok(weight)
    }

    fn row_count(&self) -> usize {
        self.rows
    }
}
