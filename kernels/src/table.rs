//! The one table of kernels. An id and its function come from a single declaration, so a receipt
//! cannot name one kernel while another runs.

use std::fmt;
use std::ops::Range;

use crate::attention::{self, Attend, Halves, HeadSize};
use crate::block::{self, k_quants, low_bit, plain};
use crate::screen::{self, Probe, Rotation};
use crate::simd::{self, Bytes, Simd};
use crate::{
    Activation, Column, Input, InputFormat, Isa, Layout, MatrixView, NotFinite, RopePairing,
    Scratch, float, i2s, input, ternary, tl, vector,
};

/// A kernel's name, which prints as `i2s_gemv_avx2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelId {
    /// The weight layout that it reads.
    pub layout: &'static str,
    /// What it does.
    pub operation: &'static str,
    /// The instructions that it uses.
    pub isa: Isa,
}

impl fmt::Display for KernelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", self.layout, self.operation, self.isa)
    }
}

/// A function and its name.
#[derive(Clone, Copy)]
pub struct Kernel<F> {
    /// What receipts call it.
    pub id: KernelId,
    /// The function.
    pub run: F,
}

impl Kernel<Product> {
    /// Runs the product, having checked that the inputs were prepared for the matrix.
    pub fn multiply(
        &self,
        matrix: &MatrixView,
        rows: Range<usize>,
        inputs: &[Input],
        out: &mut [f32],
        scratch: &mut Scratch,
    ) {
        input::assert_fit(matrix, inputs);
        (self.run)(matrix, rows, inputs, out, scratch);
    }
}

impl<F> Kernel<F> {
    const fn new<S: Simd>(layout: &'static str, operation: &'static str, run: F) -> Self {
        Self { id: KernelId { layout, operation, isa: S::ISA }, run }
    }
}

/// Multiplies a range of a matrix's rows with inputs that were prepared in its layout's format.
/// The output is `[input][row in the range]`.
pub type Product = fn(&MatrixView, Range<usize>, &[Input], &mut [f32], &mut Scratch);

/// Writes a range of a matrix's rows as floats.
type Expand = fn(&MatrixView, Range<usize>, &mut [f32], &mut Scratch);

/// A product that builds tables from its tokens, which only many rows repay.
#[derive(Clone, Copy)]
pub struct Tall {
    /// It gives the same bits as the others, on tiles of any shape.
    pub gemm: Kernel<Product>,
    /// The rows in a tile that suits it.
    pub rows: usize,
}

/// The kernels for one layout.
#[derive(Clone, Copy)]
pub struct MatrixKernels {
    /// The product for few tokens.
    pub gemv: Kernel<Product>,
    /// The product for many tokens.
    pub gemm: Kernel<Product>,
    /// A faster product for many tokens, if tiles can be tall.
    pub tall: Option<Tall>,
    /// Reads rows out as floats, for embeddings.
    pub expand: Expand,
    gemv_max_tokens: usize,
}

impl MatrixKernels {
    fn new<S: Simd>(
        layout: Layout,
        gemv: Product,
        gemv_max_tokens: usize,
        gemm: Product,
        expand: Expand,
    ) -> Self {
        let gemv = Kernel::new::<S>(layout.name(), "gemv", gemv);
        Self {
            gemv,
            gemm: Kernel::new::<S>(layout.name(), "gemm", gemm),
            tall: None,
            expand,
            gemv_max_tokens,
        }
    }

    /// Every product.
    pub fn products(&self) -> impl Iterator<Item = Kernel<Product>> + use<> {
        [self.gemv, self.gemm].into_iter().chain(self.tall.map(|tall| tall.gemm))
    }

    /// The faster product for this many tokens. Both give the same bits.
    pub fn product(&self, tokens: usize) -> &Kernel<Product> {
        if tokens <= self.gemv_max_tokens { &self.gemv } else { &self.gemm }
    }
}

/// `F` and `D` are as in [`Kernels::of`].
fn matrix_kernels<F: Simd, D: Simd>(layout: Layout) -> MatrixKernels {
    fn floats<F: Simd, E: float::Element>(layout: Layout) -> MatrixKernels {
        MatrixKernels::new::<F>(
            layout,
            float::product::<F, E>,
            1,
            float::product::<F, E>,
            float::expand::<F, E>,
        )
    }
    fn blocks<F: Simd, D: Simd, B: block::Format>(layout: Layout) -> MatrixKernels {
        let (gemv, gemm) = (block::gemv::<F, D, B>, block::gemm::<F, D, B>);
        MatrixKernels::new::<D>(layout, gemv, 1, gemm, block::expand::<F, B>)
    }
    match layout {
        Layout::F32 => floats::<F, float::F32>(layout),
        Layout::F16 => floats::<F, float::F16>(layout),
        Layout::Bf16 => floats::<F, float::Bf16>(layout),
        Layout::I2s => MatrixKernels {
            tall: tall_i2s::<F, D>(),
            ..MatrixKernels::new::<D>(
                layout,
                i2s::gemv::<D>,
                i2s::GEMV_MAX_TOKENS,
                i2s::gemm::<D>,
                ternary::expand,
            )
        },
        Layout::Tq1_0 => blocks::<F, D, low_bit::Tq1_0>(layout),
        Layout::Tq2_0 => blocks::<F, D, low_bit::Tq2_0>(layout),
        Layout::Q1_0 => blocks::<F, D, low_bit::Q1_0>(layout),
        Layout::Q2_0 => blocks::<F, D, low_bit::Q2_0>(layout),
        Layout::Pq2_0 => blocks::<F, D, low_bit::Pq2_0>(layout),
        Layout::Q4_0 => blocks::<F, D, plain::Q4_0>(layout),
        Layout::Q4_1 => blocks::<F, D, plain::Q4_1>(layout),
        Layout::Q5_0 => blocks::<F, D, plain::Q5_0>(layout),
        Layout::Q5_1 => blocks::<F, D, plain::Q5_1>(layout),
        Layout::Q8_0 => blocks::<F, D, plain::Q8_0>(layout),
        Layout::Iq4_Nl => blocks::<F, D, plain::Iq4Nl>(layout),
        Layout::Q2_K => blocks::<F, D, k_quants::Q2K>(layout),
        Layout::Q3_K => blocks::<F, D, k_quants::Q3K>(layout),
        Layout::Q4_K => blocks::<F, D, k_quants::Q4K>(layout),
        Layout::Q5_K => blocks::<F, D, k_quants::Q5K>(layout),
        Layout::Q6_K => blocks::<F, D, k_quants::Q6K>(layout),
        Layout::Tl1(_) | Layout::Tl2(_) => {
            let kernels = MatrixKernels::new::<F>(
                layout,
                tl::product::<F>,
                1,
                tl::product::<F>,
                ternary::expand,
            );
            MatrixKernels { tall: Some(Tall { gemm: kernels.gemm, rows: 640 }), ..kernels }
        }
    }
}

fn tall_i2s<F: Simd, D: Simd>() -> Option<Tall> {
    #[cfg(target_arch = "x86_64")]
    if D::ISA == Isa::Avx512Vnni && i2s::mixed::pays() {
        return Some(Tall {
            gemm: Kernel::new::<D>("i2s", "gemm_mixed", i2s::mixed::product),
            rows: 640,
        });
    }
    if D::HAS_DOT {
        return None;
    }
    Some(Tall {
        gemm: Kernel::new::<F>("i2s", "gemm_tables", i2s::tables::product::<F>),
        rows: 1280,
    })
}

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
            matrix: matrix_kernels::<F, D>,
            prepare: input::prepare::<F>,
            rms_norm: vector::rms_norm::<F>,
            gate: vector::gate::<F>,
            rope: vector::rope::<F>,
            check_f16_range: vector::check_f16_range::<F>,
            store_kv: attention::store::<F>,
            attend: Kernel::new::<F>("kv_f16", "attention", attention::attend::<F>),
            merge_attention: attention::merge::<F>,
            rotate: screen::rotate::<F>,
            build_screen: screen::build::<F>,
            screen: Kernel::new::<D>("head4", "screen", screen::bounds::<D>),
        }
    }
}
