//! Which kernels serve each layout.

use super::block::i_quants::{self, IQuant};
use super::block::{self, k_quants, low_bit, plain};
use super::group::{self, packing};
use super::plan::{MatrixKernels, Tall};
use super::{float, i2s, sum_tables, ternary, tl};
use crate::simd::Simd;
use crate::{InputFormat, Kernel, Layout, Product};

/// `M` serves the ternary GEMMs, `D` the other kernels that multiply int8, and `F` the rest.
pub(crate) fn matrix_kernels<F: Simd, D: Simd, M: Simd>(
    layout: Layout,
    format: InputFormat,
) -> MatrixKernels {
    fn floats<F: Simd, E: float::Element>(layout: Layout) -> MatrixKernels {
        let product = float::product::<F, E>;
        MatrixKernels::new::<F>(layout, product, product, float::expand::<F, E>)
    }
    fn blocks<F: Simd, D: Simd, B: block::Format>(layout: Layout) -> MatrixKernels {
        let gemv = block::gemv::<F, D, B>;
        let gemm = block::gemm::<F, D, B>;
        MatrixKernels {
            gemv_max_tokens: block::gemv_max_tokens::<D>(),
            ..MatrixKernels::new::<D>(layout, gemv, gemm, block::expand::<F, B>)
        }
    }
    /// Where decoding is most of the work, a panel costs one token little, and spares compiling a GEMV.
    fn by_panels<F: Simd, D: Simd, B: block::Format>(layout: Layout) -> MatrixKernels {
        let product = block::gemm::<F, D, B>;
        MatrixKernels::new::<D>(layout, product, product, block::expand::<F, B>)
    }
    let in_groups = format == InputFormat::Int8Groups;
    match layout {
        Layout::F32 => floats::<F, float::F32>(layout),
        Layout::F16 => floats::<F, float::F16>(layout),
        Layout::Bf16 => floats::<F, float::Bf16>(layout),
        Layout::I2s => MatrixKernels {
            gemv_max_tokens: i2s::GEMV_MAX_TOKENS,
            tall: tall_i2s::<F, D>(),
            gemv: Kernel::new::<D>("i2s", "gemv", i2s::gemv::<D>),
            gemm: Kernel::new::<M>("i2s", "gemm", i2s::gemm::<M>),
            expand: ternary::expand,
        },
        Layout::Tq1_0 => blocks::<F, D, low_bit::Tq1_0>(layout),
        Layout::Tq2_0 => blocks::<F, D, low_bit::Tq2_0>(layout),
        Layout::Q1_0 => blocks::<F, D, low_bit::Q1_0>(layout),
        Layout::Q2_0 if in_groups => groups::<F, D, M, packing::Q2_0, low_bit::Q2_0>(),
        Layout::Pq2_0 if in_groups => groups::<F, D, M, packing::Pq2_0, low_bit::Pq2_0>(),
        Layout::Ptq1_0 if in_groups => groups::<F, D, M, packing::Ptq1_0, low_bit::Ptq1_0>(),
        Layout::Q2_0 => blocks::<F, D, low_bit::Q2_0>(layout),
        Layout::Pq2_0 => blocks::<F, D, low_bit::Pq2_0>(layout),
        Layout::Ptq1_0 => blocks::<F, D, low_bit::Ptq1_0>(layout),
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
        Layout::Iq4_Xs => blocks::<F, D, plain::Iq4Xs>(layout),
        Layout::Iq3_S => by_panels::<F, D, IQuant<i_quants::Iq3S, 110>>(layout),
        Layout::Iq3_Xxs => by_panels::<F, D, IQuant<i_quants::Iq3Xxs, 98>>(layout),
        Layout::Iq2_S => by_panels::<F, D, IQuant<i_quants::Iq2S, 82>>(layout),
        Layout::Iq2_Xs => by_panels::<F, D, IQuant<i_quants::Iq2Xs, 74>>(layout),
        Layout::Iq2_Xxs => by_panels::<F, D, IQuant<i_quants::Iq2Xxs, 66>>(layout),
        Layout::Iq1_M => by_panels::<F, D, IQuant<i_quants::Iq1M, 56>>(layout),
        Layout::Iq1_S => by_panels::<F, D, IQuant<i_quants::Iq1S, 50>>(layout),
        Layout::Mxfp4 => blocks::<F, D, plain::Mxfp4>(layout),
        Layout::Tl1(_) | Layout::Tl2(_) => {
            let product = tl::product::<F>;
            let kernels = MatrixKernels::new::<F>(layout, product, product, ternary::expand);
            MatrixKernels { tall: Some(Tall::new(kernels.gemm, tl::TILES)), ..kernels }
        }
    }
}

/// `P` and `B` are one layout, read as groups and as blocks.
fn groups<F: Simd, D: Simd, M: Simd, P: group::Packing, B: block::Format>() -> MatrixKernels {
    let kernel = |operation, run: Product| Kernel::new::<D>(P::LAYOUT.name(), operation, run);
    let tall = if const { D::HAS_DOT } {
        None
    } else {
        Some(Tall::new(
            kernel("gemm_tables_groups", group::tables::product::<F, P>),
            sum_tables::TILES,
        ))
    };
    MatrixKernels {
        gemv: kernel("gemv_groups", group::gemv::<F, D, P>),
        gemm: Kernel::new::<M>(P::LAYOUT.name(), "gemm_groups", group::gemm::<F, M, P>),
        tall,
        expand: block::expand::<F, B>,
        gemv_max_tokens: group::GEMV_MAX_TOKENS,
    }
}

fn tall_i2s<F: Simd, D: Simd>() -> Option<Tall> {
    #[cfg(target_arch = "x86_64")]
    if D::ISA == crate::Isa::Avx512Vnni && crate::simd::has_spare_pipes() {
        let gemm: Kernel<Product> = Kernel::new::<D>("i2s", "gemm_mixed", i2s::mixed::product);
        return Some(Tall::new(gemm, i2s::mixed::TILES));
    }
    if D::HAS_DOT {
        return None;
    }
    let gemm: Kernel<Product> = Kernel::new::<F>("i2s", "gemm_tables", i2s::tables::product::<F>);
    Some(Tall::new(gemm, sum_tables::TILES))
}
