//! Grouped-query attention over the paged cache.
//!
//! The query heads that share a KV head read each of its pages once, together, and no more than a
//! page of scores exists at a time. A long batch is split among threads by rows and KV heads; a
//! short one by pages too. Pages merge in the same order either way, so the bits are the same.

use trefoil_kernels::attention::{HeadSize, PAGE, Query, finish};
use trefoil_kernels::{Aligned, Column, Kernels, Scratch};

use super::pass::{Pass, Row, qkv_width};
use crate::exec::profile::Stage;
use crate::forward::batch::BatchEntry;

/// The most rows that meet a page together.
const MAX_TILE_ROWS: usize = 24;
/// The most queries in one call of the kernel: a multiple of its register tile.
const MAX_QUERIES: usize = 24;

impl Pass<'_> {
    /// Writes the rows' keys and values into their caches.
    pub(super) fn store_kv(&mut self, layer: usize, qkv: &[f32]) {
        let (config, store, width) =
            (self.config, self.executor.kernels.store_kv, qkv_width(self.config));
        let (size, page_len) = (config.head_size, HeadSize(config.head_size).page_len());
        let mut rest = qkv;
        for rows in
            self.rows.chunk_by(|a, b| a.entry == b.entry && a.position / PAGE == b.position / PAGE)
        {
            let pages = self.entries[rows[0].entry].state.layer_mut(rows[0].position / PAGE, layer);
            // A few rows are not worth a phase of their own.
            let heads_per_tile = if rows.len() < 8 { config.kv_heads } else { 1 };
            self.executor.pool.chunks(pages, heads_per_tile * page_len, |tile, pages, _| {
                for (head, page) in (tile * heads_per_tile..).zip(pages.chunks_exact_mut(page_len))
                {
                    for (row, qkv) in rows.iter().zip(rest.chunks_exact(width)) {
                        let key = &qkv[(config.heads + head) * size..];
                        store(
                            page,
                            row.position % PAGE,
                            &key[..size],
                            &key[config.kv_heads * size..][..size],
                        );
                    }
                }
            });
            rest = &rest[rows.len() * width..];
        }
        self.executor.profile.charge(Stage::StoreKv);
    }

    /// Writes what each row's query heads draw from the positions up to its own.
    pub(super) fn attend(&mut self, layer: usize, qkv: &[f32], out: &mut Aligned<f32>) {
        let (config, pool) = (self.config, &mut self.executor.pool);
        let (size, group) = (HeadSize(config.head_size), config.heads / config.kv_heads);
        let (kernels, rows) = (&self.executor.kernels, &self.rows[..]);
        let job = Job {
            kernels,
            entries: self.entries,
            rows,
            layer,
            qkv,
            qkv_width: qkv_width(config),
            size,
            group,
        };
        let (width, group_len) = (config.heads * size.0, job.group_len());
        let out = out.resize(rows.len() * width);

        let rows_per_tile = rows.len() * config.kv_heads / (4 * pool.threads());
        if rows_per_tile > 0 {
            let shape = [rows_per_tile.min(MAX_TILE_ROWS), group * size.0];
            pool.tiles(out, width, shape, |mut tile, scratch| {
                let (mut first, kv_head) =
                    (tile.rows().start, tile.cols().start / (group * size.0));
                for run in rows[tile.rows()].chunk_by(|a, b| a.entry == b.entry) {
                    let totals = job.all_pages(
                        first,
                        run.len(),
                        kv_head,
                        &mut scratch.partials,
                        &mut scratch.kernel,
                    );
                    for (row, totals) in (first..).zip(totals.chunks_exact(group_len)) {
                        finish(size, totals, tile.row_mut(row));
                    }
                    first += run.len();
                }
            });
        } else {
            // Partials are laid out as [row][page][KV head], the order of the pages in memory.
            let pages = rows.iter().map(|row| row.position / PAGE + 1).max().unwrap_or(0);
            let page_len = config.kv_heads * group_len;
            let partials = self.partials.resize(rows.len() * pages * page_len);
            pool.chunks(partials, group_len, |tile, partials, scratch| {
                let (row, page) = (tile / config.kv_heads / pages, tile / config.kv_heads % pages);
                if page <= rows[row].position / PAGE {
                    job.one_page(
                        row,
                        1,
                        tile % config.kv_heads,
                        page,
                        partials,
                        &mut scratch.kernel,
                    );
                }
            });
            for (index, (row, out)) in rows.iter().zip(out.chunks_exact_mut(width)).enumerate() {
                let (totals, later) = partials[index * pages * page_len..].split_at_mut(page_len);
                for later in later.chunks_exact(page_len).take(row.position / PAGE) {
                    (kernels.merge_attention)(size, totals, later);
                }
                finish(size, totals, out);
            }
        }

        for rows in rows.chunk_by(|a, b| a.entry == b.entry) {
            let positions: usize = rows.iter().map(|row| row.position + 1).sum();
            self.entries[rows[0].entry].counts.count(kernels.attend.id, 2 * width * positions);
        }
        self.executor.profile.charge(Stage::Attend);
    }
}

/// What every tile of one layer's attention reads.
struct Job<'a> {
    kernels: &'a Kernels,
    entries: &'a [BatchEntry],
    rows: &'a [Row],
    layer: usize,
    qkv: &'a [f32],
    qkv_width: usize,
    size: HeadSize,
    /// The query heads that share a KV head.
    group: usize,
}

impl Job<'_> {
    /// The length of one row's partials for one KV head.
    fn group_len(&self) -> usize {
        self.group * self.size.partial_len()
    }

    /// Returns the merged partials of `count` rows of one entry, from row `first` on.
    fn all_pages<'b>(
        &self,
        first: usize,
        count: usize,
        kv_head: usize,
        buffer: &'b mut Aligned<Column>,
        scratch: &mut Scratch,
    ) -> &'b [Column] {
        let (totals, later) =
            buffer.resize(2 * count * self.group_len()).split_at_mut(count * self.group_len());
        self.one_page(first, count, kv_head, 0, totals, scratch);
        let rows = &self.rows[first..][..count];
        for page in 1..=rows[count - 1].position / PAGE {
            let too_early = rows.partition_point(|row| row.position < page * PAGE);
            let totals = &mut totals[too_early * self.group_len()..];
            self.one_page(first + too_early, count - too_early, kv_head, page, later, scratch);
            (self.kernels.merge_attention)(self.size, totals, &later[..totals.len()]);
        }
        totals
    }

    /// Writes one page's partials for `count` rows of one entry, from row `first` on.
    fn one_page(
        &self,
        first: usize,
        count: usize,
        kv_head: usize,
        page: usize,
        out: &mut [Column],
        scratch: &mut Scratch,
    ) {
        let pages = self.entries[self.rows[first].entry].state.layer(page, self.layer);
        let keys_and_values = &pages[kv_head * self.size.page_len()..][..self.size.page_len()];
        let mut queries = [const { Query { values: &[], visible: 0..0 } }; MAX_QUERIES];
        for start in (0..count * self.group).step_by(MAX_QUERIES) {
            let queries = &mut queries[..MAX_QUERIES.min(count * self.group - start)];
            for (number, query) in (start..).zip(&mut *queries) {
                let (row, head) =
                    (first + number / self.group, kv_head * self.group + number % self.group);
                query.values =
                    &self.qkv[row * self.qkv_width + head * self.size.0..][..self.size.0];
                query.visible = 0..(self.rows[row].position + 1 - page * PAGE).min(PAGE);
            }
            (self.kernels.attend.run)(
                keys_and_values,
                queries,
                1.0 / (self.size.0 as f32).sqrt(),
                &mut out[start * self.size.partial_len()..],
                scratch,
            );
        }
    }
}
