//! Disjoint pieces of one output, written by many threads.

use std::marker::PhantomData;
use std::ops::Range;

use crate::ThreadPool;

/// The start of a slice that threads write disjoint parts of.
struct Shared<T>(*mut T);

// SAFETY: each thread gets exclusive access to its own items only, which is sending them.
unsafe impl<T: Send> Sync for Shared<T> {}

/// A rectangle of a row-major grid, which no other thread can reach.
pub struct Tile<'a, T> {
    grid: &'a Shared<T>,
    width: usize,
    rows: Range<usize>,
    cols: Range<usize>,
    exclusive: PhantomData<&'a mut T>,
}

impl<T> Tile<'_, T> {
    /// The grid's rows that the tile covers.
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// The grid's columns that the tile covers.
    pub fn cols(&self) -> Range<usize> {
        self.cols.clone()
    }

    /// The tile's part of one of the grid's rows.
    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        assert!(self.rows.contains(&row));
        // SAFETY: the rectangle lies inside the grid, which is borrowed mutably for the phase, and
        // overlaps no other tile.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.grid.0.add(row * self.width + self.cols.start),
                self.cols.len(),
            )
        }
    }
}

impl<S> ThreadPool<S> {
    /// Cuts a grid whose rows are `width` long into tiles of at most `[rows, cols]`, and calls
    /// `work` on each. A thread's tiles run down a column first, and then on to the next.
    pub fn tiles<T: Send>(
        &mut self,
        grid: &mut [T],
        width: usize,
        [rows, cols]: [usize; 2],
        work: impl Fn(Tile<'_, T>, &mut S) + Sync,
    ) {
        if grid.is_empty() {
            return;
        }
        assert!(grid.len().is_multiple_of(width));
        let height = grid.len() / width;
        let down = height.div_ceil(rows);
        let grid = Shared(grid.as_mut_ptr());
        let span = |index: usize, size: usize, end: usize| {
            index * size..end.min((index * size).saturating_add(size))
        };
        self.for_each(down * width.div_ceil(cols), |index, own| {
            let rows = span(index % down, rows, height);
            let cols = span(index / down, cols, width);
            work(Tile { grid: &grid, width, rows, cols, exclusive: PhantomData }, own);
        });
    }

    /// As [`Self::tiles`], for bands of rows that differ in height: each starts at one of `edges`,
    /// and ends at the next. `work` also gets the band's number. A thread's tiles run along a band.
    pub fn bands<T: Send>(
        &mut self,
        grid: &mut [T],
        [width, cols]: [usize; 2],
        edges: &[usize],
        work: impl Fn(usize, Tile<'_, T>, &mut S) + Sync,
    ) {
        let Some(&height) = edges.last().filter(|_| !grid.is_empty()) else { return };
        assert!(edges.is_sorted() && height <= grid.len() / width);
        let across = width.div_ceil(cols);
        let grid = Shared(grid.as_mut_ptr());
        self.for_each((edges.len() - 1) * across, |index, own| {
            let band = index / across;
            let rows = edges[band]..edges[band + 1];
            let start = index % across * cols;
            let cols = start..width.min(start.saturating_add(cols));
            work(band, Tile { grid: &grid, width, rows, cols, exclusive: PhantomData }, own);
        });
    }

    /// Cuts a grid into strips of `cols` columns, and `items` into as many equal parts. Calls `work`
    /// on each strip with its part.
    pub fn strips<T: Send, U: Send>(
        &mut self,
        grid: &mut [T],
        [width, cols]: [usize; 2],
        items: &mut [U],
        work: impl Fn(Tile<'_, T>, &mut [U], &mut S) + Sync,
    ) {
        let len = items.len() / width.div_ceil(cols);
        let items = &Shared(items.as_mut_ptr());
        self.tiles(grid, width, [usize::MAX, cols], move |tile, own| {
            let start = tile.cols.start / cols * len;
            // SAFETY: `items` is borrowed mutably for the phase, and holds a part for each strip.
            // No other tile starts at this column, so no other gets this part.
            let part = unsafe { std::slice::from_raw_parts_mut(items.0.add(start), len) };
            work(tile, part, own);
        });
    }

    /// The result of `work` on each item, in order.
    pub fn map<T: Sync, R: Send>(
        &mut self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
    ) -> impl Iterator<Item = R> {
        let mut results: Vec<_> = items.iter().map(|_| None).collect();
        self.chunks(&mut results, 1, |index, result, _| result[0] = Some(work(&items[index])));
        results.into_iter().flatten()
    }

    /// Calls `work` with the number and the items of each chunk of `len` items.
    pub fn chunks<T: Send>(
        &mut self,
        items: &mut [T],
        len: usize,
        work: impl Fn(usize, &mut [T], &mut S) + Sync,
    ) {
        let width = items.len();
        self.tiles(items, width, [1, len], |mut tile, own| {
            work(tile.cols.start / len, tile.row_mut(0), own)
        });
    }
}
