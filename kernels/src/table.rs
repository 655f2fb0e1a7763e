//! Every kernel, compiled for each instruction set, and the choice of a set at run time.

use crate::attention::{self, Attend, Halves, HeadSize};
use crate::delta_net::{self, DeltaRule, Tap};
use crate::elementwise::{self, Activation, NotFinite, RopePairing};
use crate::matmul::i2s::{self, SomeRows, columns};
use crate::matmul::{self, Input, InputFormat, Layout, Matrix, MatrixKernels};
use crate::screen::{self, Rotation};
use crate::short_conv::{ShortConv, short_conv};
use crate::simd::{self, Isa, Simd};
use crate::{Column, Kernel, Scratch};

/// Every kernel, compiled for one instruction set.
#[allow(clippy::type_complexity)]
#[derive(Clone, Copy)]
pub struct Kernels {
    /// The instruction set.
    pub isa: Isa,
    /// The kernels for a layout, and one of its [`Layout::input_formats`].
    pub matrix: fn(layout: Layout, format: InputFormat) -> MatrixKernels,
    /// Multiplies some rows of an I2_S matrix with one token.
    pub some_rows: Kernel<SomeRows>,
    /// Multiplies an I2_S matrix, stored by columns, with what is not zero in one token.
    pub live_columns: Kernel<columns::LiveColumns>,
    /// Stores one token's activations in `input`, in this format, beside any other formats.
    pub prepare:
        fn(values: &[f32], format: InputFormat, input: &mut Input) -> Result<(), NotFinite>,
    /// Scales `x` to a root mean square of 1, then by `gains`.
    pub rms_norm: fn(x: &mut [f32], gains: &[f32], epsilon: f32) -> Result<(), NotFinite>,
    /// Takes the mean out of `x`, does the same, and adds `bias`.
    pub layer_norm:
        fn(x: &mut [f32], gains: &[f32], bias: &[f32], epsilon: f32) -> Result<(), NotFinite>,
    /// Writes `activation(gate) × up`.
    pub gate: fn(activation: Activation, gate: &[f32], up: &[f32], out: &mut [f32]),
    /// Replaces each x with `cap` × tanh(x / `cap`), to within a millionth of `cap`.
    pub soft_cap: fn(values: &mut [f32], cap: f32),
    /// Turns the start of each `stride` values, by the cosines and then sines in `rotation`.
    pub rope: fn(pairing: RopePairing, heads: &mut [f32], stride: usize, rotation: &[f32]),
    /// Writes the normalized Hadamard transform of each `block` values, after any `signs`.
    pub hadamard: fn(block: usize, signs: Option<&[f32]>, values: &[f32], out: &mut [f32]),
    /// Checks that queries, keys and values would be finite as f16, as attention needs.
    pub check_f16_range: fn(values: &[f32]) -> Result<(), NotFinite>,
    /// Writes a key and a value into a slot of a page.
    pub store_kv: fn(page: &mut [Halves], slot: usize, key: &[f32], value: &[f32]),
    /// Writes each query's partial attention over a page.
    pub attend: Kernel<Attend>,
    /// Folds the partials of a later page into the totals.
    pub merge_attention: fn(size: HeadSize, totals: &mut [Column], later: &[Column]),
    /// Writes the SiLU of the taps' weighted sum, for whole vectors of channels from `first` on.
    pub convolve: fn(taps: &[Tap], first: usize, out: &mut [f32]),
    /// Runs tokens through one head of a Gated DeltaNet.
    pub delta_rule: Kernel<DeltaRule>,
    /// Convolves one token with those just before.
    pub short_conv: Kernel<ShortConv>,
    /// Rotates 16 vectors for the screen, in place.
    pub rotate: fn(rotation: &Rotation, rows: &mut [f32], scratch: &mut Scratch),
    /// Turns 16 centred rows into their part of the screen.
    pub build_screen: screen::Build,
    /// Bounds the logits of the panels' rows from above.
    pub screen: Kernel<screen::Bounds>,
    /// Tightens some of those bounds.
    pub refine: Kernel<screen::Refine>,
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
            Isa::NeonI8mm => Self {
                isa,
                matrix: matmul::matrix_kernels::<Neon<false>, Neon<true>, Neon<true, true>>,
                ..Self::of::<Neon<false>, Neon<true>>()
            },
            #[cfg(target_arch = "aarch64")]
            Isa::NeonDotprod => Self::of::<Neon<false>, Neon<true>>(),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => Self::of::<Neon<false>, Neon<false>>(),
            _ => Self::of::<Scalar<false>, Scalar<false>>(),
        })
    }

    /// The kernels for this matrix.
    pub fn for_matrix<D>(&self, matrix: &Matrix<D>) -> MatrixKernels {
        (self.matrix)(matrix.layout, matrix.input_format)
    }

    /// `D` serves the kernels that multiply int8, and `F` the rest, which gain nothing from a
    /// dot-product extension and so are compiled once for both.
    fn of<F: Simd, D: Simd>() -> Self {
        Self {
            isa: D::ISA,
            matrix: matmul::matrix_kernels::<F, D, D>,
            some_rows: Kernel::new::<D>("i2s", "gemv_sparse_rows", i2s::some_rows::<D>),
            live_columns: Kernel::new::<F>(
                "i2s",
                "gemv_sparse_columns",
                columns::live_columns::<F>,
            ),
            prepare: matmul::prepare::<F>,
            rms_norm: elementwise::rms_norm::<F>,
            layer_norm: elementwise::layer_norm::<F>,
            gate: elementwise::gate::<F>,
            soft_cap: elementwise::soft_cap::<F>,
            rope: elementwise::rope::<F>,
            hadamard: elementwise::hadamard::<F>,
            check_f16_range: elementwise::check_f16_range::<F>,
            store_kv: attention::store::<F>,
            attend: Kernel::new::<F>("kv_f16", "attention", attention::attend::<F>),
            merge_attention: attention::merge::<F>,
            convolve: delta_net::convolve::<F>,
            delta_rule: Kernel::new::<F>("delta_f32", "recurrence", delta_net::delta_rule::<F>),
            short_conv: Kernel::new::<F>("conv_f32", "recurrence", short_conv::<F>),
            rotate: screen::rotate::<F>,
            build_screen: screen::build::<F>,
            screen: Kernel::new::<D>("head4", "screen", screen::bounds::<D>),
            refine: Kernel::new::<D>("head4", "refine", screen::refine::<D>),
        }
    }
}
