//! How a product is cut into tiles. Shapes are `[tokens, matrix rows]`, and change no result.

/// Every kernel's register tile divides this many rows.
const PANEL: usize = 64;

/// Small tiles, several for each of `threads` threads, so that all finish together.
pub(crate) fn small_tiles(tokens: usize, rows: usize, threads: usize) -> [usize; 2] {
    /// Keeps a tile's outputs within the second-level cache.
    const MAX_OUTPUTS: usize = 32 * 1024;
    /// Keeps a few tokens' weights there too, and the wait for the last tile short.
    const MAX_ROWS: usize = 512;
    /// With fewer tokens in a tile, unpacking its weights would cost too much.
    const MIN_TOKENS: usize = 60;

    let wanted_tiles = 12 * threads;
    let tile_rows = (rows / wanted_tiles)
        .min(MAX_OUTPUTS / tokens)
        .clamp(PANEL, MAX_ROWS)
        .next_multiple_of(PANEL);
    let token_groups = (4 * threads).div_ceil(rows.div_ceil(tile_rows));
    [tokens.div_ceil(token_groups).next_multiple_of(MIN_TOKENS), tile_rows]
}

/// Tiles for a tall kernel, of about `tile_rows` rows or else half that, if they share out evenly.
pub(crate) fn tall_tiles(
    tokens: usize,
    rows: usize,
    tile_rows: usize,
    threads: usize,
) -> Option<[usize; 2]> {
    /// Tall kernels take tokens in groups of up to this many.
    const GROUP: usize = 32;
    const MIN_TOKENS: usize = 48;
    /// Keeps the tables, or the sums, within the second-level cache.
    const MAX_TOKENS: usize = 128;

    let down = tokens.div_ceil(MAX_TOKENS);
    let is_even =
        |tiles: usize| tiles >= 4 * threads || (tiles > 0 && tiles.is_multiple_of(threads));
    let across = [rows / tile_rows, 2 * rows / tile_rows]
        .into_iter()
        .find(|across| is_even(across * down))?;
    (tokens >= MIN_TOKENS).then(|| {
        [
            tokens.div_ceil(down).next_multiple_of(GROUP),
            rows.div_ceil(across).next_multiple_of(PANEL),
        ]
    })
}
