//! Matrices that are repacked and scanned only when asked for, so that a converter can hold one at
//! a time.

use trefoil_gguf::{SCALE_TRAILER_BYTES, TensorType};
use trefoil_kernels::{Layout, Matrix, MatrixError, i2s};
use trefoil_model::{ModelSpec, Weight, Weights};
use trefoil_threads::ThreadPool;

use super::encoding::Encoding;
use super::interleaved::Interleaving;
use super::stored::Stored;
use super::ternary::{self, TRITS_PER_BYTE};
use crate::error::Problem;

/// A gain below this cannot survive rounding to int8, and its products may be subnormal, which is
/// slow on some CPUs.
const MIN_GAIN: f32 = 1e-20;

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
    /// Whether runs may need only part of it, or none. Loading then leaves its pages unread, and
    /// damage shows as a result that is not finite.
    pub(crate) is_read_on_demand: bool,
}

/// Why a tensor cannot be used in place. All but the last are ternary.
#[derive(Clone)]
pub(crate) enum Repack {
    Straddling,
    Packed,
    Masters,
    Interleaved(Interleaving),
}

impl LazyWeight {
    pub(super) fn in_place(tensor: Stored, layout: Layout, rows: usize, cols: usize) -> Self {
        Self { tensor, layout, rows, cols, scale: 1.0, repack: None, is_read_on_demand: false }
    }

    /// Repacks the matrix if need be, and checks its values.
    pub fn load(&self) -> Result<Weight, Problem> {
        self.load_and(Matrix::check_values)
    }

    fn load_and(&self, check: fn(&Weight) -> Result<(), MatrixError>) -> Result<Weight, Problem> {
        let Self { ref tensor, layout, rows, cols, scale, .. } = *self;
        let (data, scale) = match &self.repack {
            None => (tensor.data.clone(), scale),
            Some(Repack::Straddling) => (ternary::realign(tensor, rows, cols)?.into(), scale),
            Some(Repack::Packed) => (ternary::from_packed(tensor, rows, cols)?.into(), scale),
            Some(Repack::Masters) => {
                ternary::from_masters(tensor, rows, cols).map(|(data, mean)| (data.into(), mean))?
            }
            Some(Repack::Interleaved(how)) => (how.repack(&tensor.data, rows, cols).into(), scale),
        };
        Matrix::new(layout, rows, cols, scale, data)
            .and_then(|matrix| check(&matrix).map(|()| matrix))
            .map_err(|cause| Problem::Matrix { name: tensor.name.clone(), cause })
    }

    /// Its name in the file.
    pub fn name(&self) -> &str {
        &self.tensor.name
    }

    /// The layout that it has once loaded.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The GGUF type of that layout.
    pub fn tensor_type(&self) -> TensorType {
        match (&self.repack, self.tensor.encoding) {
            (Some(Repack::Interleaved(how)), _) if how.is_mxfp4() => TensorType::MXFP4,
            (None | Some(Repack::Interleaved(_)), Encoding::Typed(ty)) => ty,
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
        match &self.repack {
            None => 0,
            Some(Repack::Interleaved(how)) => how.repacked_bytes(&self.tensor.data),
            Some(_) => self.rows * row_bytes + SCALE_TRAILER_BYTES,
        }
    }
}

/// Makes the weights fit to run, sharing the matrices among the pool's threads.
pub(crate) fn load_all<S>(
    pool: &mut ThreadPool<S>,
    mut weights: Weights<LazyWeight>,
    spec: &ModelSpec,
) -> Result<Weights, Problem> {
    for gain in weights.norms_mut().flatten().filter(|gain| gain.abs() < MIN_GAIN) {
        *gain = 0.0;
    }
    let lazy: Vec<_> = weights.matrices().collect();
    let load = |weight: &&LazyWeight| match weight.is_read_on_demand {
        true => weight.load_and(|_| Ok(())),
        false => weight.load(),
    };
    let loaded: Result<Vec<_>, _> = pool.map(&lazy, load).collect();
    let mut loaded = loaded?.into_iter();
    let mut weights = weights.map(|_| loaded.next().expect("each matrix was loaded"));
    weights.choose_input_formats(spec);
    Ok(weights)
}
