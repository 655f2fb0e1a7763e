//! How a product is cut into tiles, which threads share out. The cut changes no result.

use std::cmp::Reverse;

use crate::LANES;

/// Every kernel's register tile divides this many rows.
const PANEL_ROWS: usize = 64;

/// A batch of up to this many tokens costs little more than reading the weights once: it fills
/// the widest register tiles twice. Speculation should keep a step, with its draft, within it.
pub const SMALL_BATCH_TOKENS: usize = 12;

/// The piece of a product that one call of a kernel computes. Tiles at the edges may be smaller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileShape {
    /// How many tokens.
    pub tokens: usize,
    /// How many of the matrix's rows.
    pub rows: usize,
}

impl TileShape {
    /// How many tiles cover a product.
    fn count(self, tokens: usize, rows: usize) -> usize {
        tokens.div_ceil(self.tokens) * rows.div_ceil(self.rows)
    }
}

/// Small tiles, several for each thread, so that all finish together. They suit every kernel.
pub(crate) fn small_tiles(tokens: usize, rows: usize, threads: usize) -> TileShape {
    /// Keeps a tile's outputs within the second-level cache.
    const MAX_OUTPUTS: usize = 32 * 1024;
    /// Keeps a few tokens' weights there too, and the wait for the last tile short.
    const MAX_ROWS: usize = 512;
    /// Enough tokens to repay unpacking a tile's weights, in whole register tiles of 4, 5 or 6.
    const TOKEN_STEP: usize = 60;

    let wanted_tiles = 12 * threads;
    // A few tokens cannot be cut, so for many threads their tiles get shorter than a panel.
    let step = match tokens {
        _ if rows >= 4 * threads * PANEL_ROWS => PANEL_ROWS,
        1 => LANES,
        ..=SMALL_BATCH_TOKENS => 2 * LANES,
        _ => PANEL_ROWS,
    };
    let tile_rows = (rows / wanted_tiles)
        .min(MAX_OUTPUTS / tokens)
        .clamp(step, MAX_ROWS)
        .next_multiple_of(step);
    // Tokens are cut only when the rows alone give a thread fewer than four tiles.
    let token_cuts = (4 * threads).div_ceil(rows.div_ceil(tile_rows));
    TileShape { tokens: tokens.div_ceil(token_cuts).next_multiple_of(TOKEN_STEP), rows: tile_rows }
}

/// The tiles that suit a *tall* kernel: one that builds tables from its tokens, which only many
/// rows repay.
#[derive(Clone, Copy)]
pub(crate) struct TallTiles {
    /// The rows that it likes in a tile.
    pub(crate) rows: usize,
    /// The fewest with which it still gains: half of those, or a quarter.
    pub(crate) min_rows: usize,
    /// The most tokens in a tile, which keeps its tables or sums within the second-level cache.
    pub(crate) max_tokens: usize,
    /// The fewest tokens that a batch may be cut down to.
    pub(crate) min_tokens: usize,
}

impl TallTiles {
    /// Tall kernels take tokens in groups of up to this many.
    const TOKEN_STEP: usize = 32;
    /// In a smaller batch, the other kernels are faster.
    const MIN_BATCH: usize = 48;

    /// `None` if the product is too small, or too small for this many threads.
    pub(super) fn fit(self, tokens: usize, rows: usize, threads: usize) -> Option<TileShape> {
        if tokens < Self::MIN_BATCH {
            return None;
        }
        let reaches_every_thread = |tile: &TileShape| tile.count(tokens, rows) >= threads;
        match self.cut_rows(tokens, rows, threads).filter(reaches_every_thread) {
            // Two threads miss only on matrices so short that tall tiles barely pay.
            None if threads > 2 => self.cut_rows_and_tokens(tokens, rows, threads),
            found => found,
        }
    }

    /// Keeps as many tokens together as fit, with the liked rows or else fewer, if those
    /// tiles share out evenly.
    fn cut_rows(self, tokens: usize, rows: usize, threads: usize) -> Option<TileShape> {
        let token_cuts = tokens.div_ceil(self.max_tokens);
        let is_even =
            |tiles: usize| tiles >= 4 * threads || (tiles > 0 && tiles.is_multiple_of(threads));
        let row_cuts = [rows / self.rows, 2 * rows / self.rows, rows / self.min_rows]
            .into_iter()
            .find(|row_cuts| is_even(row_cuts * token_cuts))?;
        Some(TileShape {
            tokens: tokens.div_ceil(token_cuts).next_multiple_of(Self::TOKEN_STEP),
            rows: rows.div_ceil(row_cuts).next_multiple_of(PANEL_ROWS),
        })
    }

    /// Tries every shape that suits the kernel. Of those that keep the threads busy, it takes the
    /// one that gives each the fewest tiles, then the best balanced, then the tallest.
    fn cut_rows_and_tokens(self, tokens: usize, rows: usize, threads: usize) -> Option<TileShape> {
        let rounds = |tile: &TileShape| tile.count(tokens, rows).div_ceil(threads);
        // The outputs that the busiest thread computes.
        let load = |tile: &TileShape| rounds(tile) * tile.tokens.min(tokens) * tile.rows;
        // Small tiles hardly leave a thread idle, so these may for only an eighth of the time.
        let keeps_threads_busy = |tile: &TileShape| {
            tile.count(tokens, rows) >= threads && 8 * tokens * rows >= 7 * threads * load(tile)
        };
        let token_counts = (self.min_tokens..=self.max_tokens).step_by(Self::TOKEN_STEP);
        let row_counts = (self.min_rows..=rows.min(2 * self.rows)).step_by(PANEL_ROWS);
        row_counts
            .flat_map(|rows| token_counts.clone().map(move |tokens| TileShape { tokens, rows }))
            .filter(keeps_threads_busy)
            .min_by_key(|tile| (rounds(tile), load(tile), Reverse(tile.rows)))
    }
}
