//! Every kernel, compiled for each instruction set, and the choice of a set at run time.

use crate::attention::{self, Attend, Halves, HeadSize};
use crate::elementwise::{self, Activation, NotFinite, RopePairing};
use crate::matmul::{self, Input, InputFormat, Layout, MatrixKernels};
use crate::screen::{self, Probe, Rotation};
use crate::simd::{self, Bytes, Isa, Simd};
use crate::{Column, Kernel, Scratch};

/// Every kernel, compiled for one instruction set.
#[allow(clippy::type_complexity)]
#[derive(Clone, Copy)]
pub struct Kernels {
    /// The instruction set.
    pub isa: Isa,
    /// The kernels for a layout.
    pub matrix: fn(Layout) -> MatrixKernels,
    /// Stores activations in an [`Input`], quantizing them as the format asks.
    pub prepare: fn(&[f32], InputFormat, &mut Input) -> Result<(), NotFinite>,
    /// Normalizes in place, given the gains and epsilon.
    pub rms_norm: fn(&mut [f32], &[f32], f32) -> Result<(), NotFinite>,
    /// Writes `activation(gate) × up`.
    pub gate: fn(Activation, &[f32], &[f32], &mut [f32]),
    /// Rotates consecutive heads by the angles whose cosines, then sines, are given.
    pub rope: fn(RopePairing, &mut [f32], &[f32]),
    /// Checks that queries, keys and values are fit for attention.
    pub check_f16_range: fn(&[f32]) -> Result<(), NotFinite>,
    /// Writes a key and a value into a slot of a page.
    pub store_kv: fn(&mut [Halves], usize, &[f32], &[f32]),
    /// Writes each query's partial attention over a page.
    pub attend: Kernel<Attend>,
    /// Folds the partials of a later page into the totals.
    pub merge_attention: fn(HeadSize, &mut [Column], &[Column]),
    /// Rotates 16 vectors for the screen, in place.
    pub rotate: fn(&Rotation, &mut [f32], &mut Scratch),
    /// Turns 16 centred rows into a panel of the screen.
    pub build_screen: fn(&Rotation, &[f32], &mut [Bytes], &mut Scratch),
    /// Bounds the logits of the panels' rows from above. The output is `[probe][panel]`.
    pub screen: Kernel<fn(&Rotation, &[Bytes], &[Probe], &mut [Column])>,
}

impl Kernels {
    /// The kernels for `isa`, if this CPU can run them.
    pub fn new(isa: Isa) -> Option<Self> {
        use simd::*;
        Some(match isa {
            _ if !isa.is_supported() => return None,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Vnni => Self::of::<Avx512<false>, Avx512<true>>(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Self::of::<Avx512<false>, Avx512<false>>(),
            #[cfg(target_arch = "x86_64")]
            Isa::AvxVnni => Self::of::<Avx2<false>, Avx2<true>>(),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Self::of::<Avx2<false>, Avx2<false>>(),
            #[cfg(target_arch = "x86_64")]
            Isa::Scalar if Isa::has_fma() => Self::of::<Scalar<true>, Scalar<true>>(),
            #[cfg(target_arch = "aarch64")]
            Isa::NeonDotprod => Self::of::<Neon<false>, Neon<true>>(),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => Self::of::<Neon<false>, Neon<false>>(),
            _ => Self::of::<Scalar<false>, Scalar<false>>(),
        })
    }

    /// `D` serves the kernels that multiply int8, and `F` the rest, which gain nothing from a
    /// dot-product extension and so are compiled once for both.
    fn of<F: Simd, D: Simd>() -> Self {
        Self {
            isa: D::ISA,
            matrix: matmul::matrix_kernels::<F, D>,
            prepare: matmul::prepare::<F>,
            rms_norm: elementwise::rms_norm::<F>,
            gate: elementwise::gate::<F>,
            rope: elementwise::rope::<F>,
            check_f16_range: elementwise::check_f16_range::<F>,
            store_kv: attention::store::<F>,
            attend: Kernel::new::<F>("kv_f16", "attention", attention::attend::<F>),
            merge_attention: attention::merge::<F>,
            rotate: screen::rotate::<F>,
            build_screen: screen::build::<F>,
            screen: Kernel::new::<D>("head4", "screen", screen::bounds::<D>),
        }
    }
}
