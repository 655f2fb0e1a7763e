//! The choice of a kernel and its tiles.

use proptest::prelude::*;
use trefoil_kernels::{
    InputFormat, Isa, Kernels, LANES, Layout, MatrixKernels, SMALL_BATCH_TOKENS, TileShape, screen,
    ternary,
};

use crate::support::*;

/// The widths of BitNet 2B-4T's products: the model, queries with keys and values, and the FFN.
const BITNET_ROWS: [usize; 3] = [2560, 3840, 6912];

fn tl2() -> Layout {
    Layout::Tl2(ternary::tl2_tiling(2560, 2560))
}

fn scalar(layout: Layout) -> MatrixKernels {
    matrix_kernels(&Kernels::new(Isa::Scalar).unwrap(), layout)
}

/// The I2_S kernels for a CPU with no int8 dot product, whose tall kernel is `gemm_tables`.
fn i2s_with_tables() -> Option<MatrixKernels> {
    let kernels = [Isa::Avx2, Isa::Neon].into_iter().find_map(Kernels::new)?;
    Some(matrix_kernels(&kernels, Layout::I2s))
}

/// The outputs in each tile.
fn tile_sizes(tile: TileShape, tokens: usize, rows: usize) -> Vec<usize> {
    let cut = |len: usize, step: usize| (0..len).step_by(step).map(move |at| step.min(len - at));
    cut(rows, tile.rows).flat_map(|rows| cut(tokens, tile.tokens).map(move |n| n * rows)).collect()
}

#[test]
fn one_and_two_threads_keep_the_measured_plans() {
    // The layout, then tokens, rows and threads, then the operation and the tile.
    for (layout, [tokens, rows, threads], operation, tile) in [
        (Layout::I2s, [1, 2560, 1], "gemv", [60, 256]),
        (Layout::I2s, [12, 6912, 2], "gemv", [60, 320]),
        (Layout::I2s, [13, 6912, 2], "gemm", [60, 320]),
        (Layout::I2s, [47, 2560, 2], "gemm", [60, 128]),
        (Layout::I2s, [48, 2560, 2], "gemm_tables", [64, 1280]),
        (Layout::I2s, [128, 3840, 1], "gemm_tables", [128, 3840]),
        (Layout::I2s, [256, 2560, 2], "gemm_tables", [128, 2560]),
        (Layout::I2s, [128, 3840, 2], "gemm_tables", [128, 640]),
        (Layout::I2s, [512, 6912, 2], "gemm_tables", [128, 3456]),
        (Layout::I2s, [128, 640, 2], "gemm", [180, 64]),
        (Layout::I2s, [512, 576, 1], "gemm", [540, 64]),
        (tl2(), [512, 6912, 2], "gemm", [128, 704]),
        (Layout::Q4_K, [1, 128_256, 2], "gemv", [60, 512]),
        (Layout::Q4_K, [2, 2560, 2], "gemm", [60, 128]),
        (Layout::F16, [512, 192, 2], "gemm", [180, 64]),
    ] {
        let set = if layout == Layout::I2s { i2s_with_tables() } else { Some(scalar(layout)) };
        let Some(plan) = set.map(|set| set.plan(tokens, rows, threads)) else { continue };
        let found = (plan.kernel.id.operation, [plan.tile.tokens, plan.tile.rows]);
        assert_eq!(found, (operation, tile), "{layout}, {tokens} × {rows} on {threads}");
    }
}

#[test]
fn a_long_prefill_keeps_the_tall_kernel_and_every_thread_busy() {
    let sets = every_isa()
        .flat_map(|kernels| [Layout::I2s, tl2()].map(|layout| matrix_kernels(&kernels, layout)));
    for (set, tall) in sets.filter_map(|set| Some((set, set.tall?))) {
        for rows in BITNET_ROWS {
            for threads in [4, 8, 16, 32, 64] {
                let plan = set.plan(512, rows, threads);
                let what = format!("{}, {rows} rows on {threads}: {:?}", tall.gemm.id, plan.tile);
                assert_eq!(plan.kernel.id, tall.gemm.id, "{what}");
                assert!(plan.tile.rows >= 320 && plan.tile.tokens <= 128, "{what}");

                let sizes = tile_sizes(plan.tile, 512, rows);
                assert!(sizes.len() >= threads, "{what}");
                // Each tile goes to the thread that is free first.
                let mut loads = vec![0; threads];
                for size in sizes {
                    *loads.iter_mut().min().unwrap() += size;
                }
                let busy = (512 * rows) as f64 / (threads * loads.iter().max().unwrap()) as f64;
                assert!(busy >= 0.875, "{what}: {busy}");
            }
        }
    }
}

#[test]
fn groups_share_one_decoding_among_few_tokens_and_use_tables_for_many() {
    for kernels in every_isa() {
        let set = (kernels.matrix)(Layout::Pq2_0, InputFormat::Int8Groups);
        let has_no_dot = matches!(kernels.isa, Isa::Avx2 | Isa::Avx512 | Isa::Neon);
        let for_many = if has_no_dot { "gemm_tables_groups" } else { "gemm_groups" };
        for (tokens, operation) in
            [(1, "gemv_groups"), (12, "gemv_groups"), (13, "gemm_groups"), (512, for_many)]
        {
            assert_eq!(set.plan(tokens, 6144, 2).kernel.id.operation, operation, "{}", kernels.isa);
        }
    }
}

#[test]
fn one_token_makes_two_tiles_for_each_of_64_threads() {
    for rows in BITNET_ROWS {
        assert!(tile_sizes(scalar(Layout::I2s).plan(1, rows, 64).tile, 1, rows).len() >= 2 * 64);
    }
}

#[test]
fn tall_tiles_give_way_when_threads_would_idle() {
    // Tall tiles of 32 tokens by 320 rows would be work for only 16 threads.
    let set = scalar(tl2());
    assert_eq!(set.plan(64, 2560, 16).tile, TileShape { tokens: 32, rows: 320 });
    assert!(tile_sizes(set.plan(64, 2560, 64).tile, 64, 2560).len() >= 64);
}

#[test]
fn matrices_that_share_a_grid_use_a_tall_kernel_only_on_tall_tiles() {
    let ternary = i2s_with_tables().unwrap_or_else(|| scalar(Layout::I2s));
    let tall = ternary.tall.map_or(ternary.gemm, |tall| tall.gemm);
    let blocks = scalar(Layout::Q4_K);
    assert_eq!(blocks.kernel_for(&ternary.plan(512, 3840, 2)).id, blocks.gemm.id);
    assert_eq!(ternary.kernel_for(&blocks.plan(512, 3840, 2)).id, ternary.gemm.id);
    assert_eq!(ternary.kernel_for(&scalar(tl2()).plan(512, 3840, 2)).id, tall.id);

    // Each layout has its own idea of few tokens.
    let plan = blocks.plan(SMALL_BATCH_TOKENS, 3840, 2);
    assert_eq!(plan.kernel.id, blocks.gemm.id);
    assert_eq!(ternary.kernel_for(&plan).id, ternary.gemv.id);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn tiles_hold_whole_panels_and_reach_every_thread(
        tokens in 1..1100usize,
        rows in 1..30_000usize,
        threads in 1..130usize,
    ) {
        for layout in [Layout::I2s, tl2(), Layout::Q4_K] {
            let set = matrix_kernels(&every_isa().last().unwrap(), layout);
            let plan = set.plan(tokens, rows, threads);
            assert!(plan.tile.tokens > 0 && plan.tile.rows > 0);
            assert!(plan.tile.rows.is_multiple_of(if tokens > SMALL_BATCH_TOKENS { 64 } else { LANES }));
            assert_eq!(set.kernel_for(&plan).id, plan.kernel.id);
            if rows >= 64 * threads {
                let tiles = tile_sizes(plan.tile, tokens, rows).len();
                assert!(tiles >= threads, "{layout}: {tiles} of {:?}", plan.tile);
            }
        }
        assert!(screen::tiles(tokens, rows, threads).rows.is_multiple_of(LANES));
    }
}
