//! One layout's kernels, and the choice among them for a given product.

use std::ops::Range;

use super::tiles::{TallTiles, TileShape, small_tiles};
use crate::simd::Simd;
use crate::{Kernel, Layout, MatrixView, Product, Scratch};

/// Writes a range of a matrix's rows as floats.
type Expand = fn(matrix: &MatrixView, rows: Range<usize>, out: &mut [f32], scratch: &mut Scratch);

/// A product that builds tables from its tokens, which only many rows repay.
#[derive(Clone, Copy)]
pub struct Tall {
    /// It gives the same bits as the others, on tiles of any shape.
    pub gemm: Kernel<Product>,
    tiles: TallTiles,
}

impl Tall {
    pub(super) fn new(gemm: Kernel<Product>, tiles: TallTiles) -> Self {
        Self { gemm, tiles }
    }
}

/// The kernels for one layout. All its products give the same bits.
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
    /// The most tokens for which the GEMV is the faster.
    pub(super) gemv_max_tokens: usize,
}

/// How to run one product: a kernel, and the tiles to call it on.
#[derive(Clone, Copy)]
pub struct Plan {
    /// The kernel for the matrix that the plan was made for.
    pub kernel: Kernel<Product>,
    /// The tiles to share among the threads.
    pub tile: TileShape,
    /// The tokens in the whole batch.
    tokens: usize,
    is_tall: bool,
}

impl MatrixKernels {
    /// A set with no tall product, whose GEMV serves one token.
    pub(super) fn new<S: Simd>(
        layout: Layout,
        gemv: Product,
        gemm: Product,
        expand: Expand,
    ) -> Self {
        Self {
            gemv: Kernel::new::<S>(layout.name(), "gemv", gemv),
            gemm: Kernel::new::<S>(layout.name(), "gemm", gemm),
            tall: None,
            expand,
            gemv_max_tokens: 1,
        }
    }

    /// Chooses the kernel and the tiles for `tokens` tokens by `rows` rows, on `threads` threads.
    ///
    /// Several matrices can share one grid of tiles: plan with the first one's kernels and the
    /// grid's rows, and ask each matrix's kernels for its [`Self::kernel_for`] that plan.
    ///
    /// # Panics
    /// If a count is zero.
    pub fn plan(&self, tokens: usize, rows: usize, threads: usize) -> Plan {
        assert!(tokens > 0 && rows > 0 && threads > 0);
        if let Some(tall) = self.tall
            && let Some(tile) = tall.tiles.fit(tokens, rows, threads)
        {
            return Plan { kernel: tall.gemm, tile, tokens, is_tall: true };
        }
        let tile = small_tiles(tokens, rows, threads);
        Plan { kernel: *self.product(tokens), tile, tokens, is_tall: false }
    }

    /// This layout's best kernel for the tiles of a plan, which may be another layout's.
    pub fn kernel_for(&self, plan: &Plan) -> Kernel<Product> {
        match self.tall {
            Some(tall) if plan.is_tall => tall.gemm,
            _ => *self.product(plan.tokens),
        }
    }

    /// The faster of the GEMV and the GEMM for this many tokens.
    pub fn product(&self, tokens: usize) -> &Kernel<Product> {
        if tokens <= self.gemv_max_tokens { &self.gemv } else { &self.gemm }
    }

    /// Every product.
    pub fn products(&self) -> impl Iterator<Item = Kernel<Product>> + use<> {
        [self.gemv, self.gemm].into_iter().chain(self.tall.map(|tall| tall.gemm))
    }
}
