//! Which kernels serve each layout.

use std::ops::Range;

use super::block::{self, k_quants, low_bit, plain};
use super::{float, i2s, ternary, tl};
use crate::simd::Simd;
use crate::{Kernel, Layout, MatrixView, Product, Scratch};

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

/// `F` and `D` are as in [`crate::Kernels::of`].
pub(crate) fn matrix_kernels<F: Simd, D: Simd>(layout: Layout) -> MatrixKernels {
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
    if D::ISA == crate::Isa::Avx512Vnni && i2s::mixed::pays() {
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
