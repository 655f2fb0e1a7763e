//! Grouped-query attention over the paged cache.
//!
//! The query heads that share a KV head read each of its pages once, together. Each page gives a
//! *partial* result, and a row's partials merge in the order of their pages. A long batch is split
//! among threads by rows and KV heads; a short one by pages too. The bits are the same either way.

use std::ops::{Range, RangeInclusive};

use trefoil_kernels::attention::{
    HeadSize, MAX_TILE_TOKENS, PAGE, QUERIES_PER_CALL, Query, finish,
};
use trefoil_kernels::{Activation, Aligned, Column, Kernels, Scratch};
use trefoil_model::Attention;

use super::batch::BatchEntry;
use super::pass::Pass;
use crate::exec::Pool;
use crate::exec::profile::Stage;
use crate::exec::scratch::{Row, ThreadScratch};

/// Storing fewer values of keys than this is not worth another thread.
const MIN_VALUES_TO_SHARE: usize = 640;
/// Nor is merging fewer pages than this.
const MIN_PAGES_TO_SHARE: usize = 4;

impl Pass<'_> {
    /// Writes the rows' keys and values into their sequences' caches.
    pub(super) fn store_kv(&mut self, layer: usize, attention: &Attention, qkv: &[f32]) {
        let Attention { kv_heads, head_size, .. } = *attention;
        let store = self.kernels.store_kv;
        let width = attention.qkv_width();
        let page_len = HeadSize(head_size).page_len();
        let same_page =
            |a: &Row, b: &Row| a.entry == b.entry && a.position / PAGE == b.position / PAGE;
        for rows in self.rows.chunk_by(same_page) {
            let cache = &mut self.entries[rows[0].entry].state.kv;
            let pages = cache.layer_mut(rows[0].position / PAGE, layer);
            let tile_heads = MIN_VALUES_TO_SHARE.div_ceil(rows.len() * head_size);
            self.pool.chunks(pages, tile_heads * page_len, |tile, pages, _| {
                for (head, page) in (tile * tile_heads..).zip(pages.chunks_exact_mut(page_len)) {
                    for row in rows {
                        let key =
                            &qkv[row.index * width + attention.query_width() + head * head_size..];
                        let value = &key[kv_heads * head_size..];
                        store(page, row.position % PAGE, &key[..head_size], &value[..head_size]);
                    }
                }
            });
        }
        self.profile.charge(Stage::StoreKv);
    }

    /// Writes what each row's query heads draw from the positions that it sees.
    pub(super) fn attend(
        &mut self,
        layer: usize,
        attention: &Attention,
        sinks: Option<&[f32]>,
        qkv: &[f32],
        out: &mut Aligned<f32>,
    ) {
        let layer = attention.kv_layer.unwrap_or(layer);
        let width = attention.heads * attention.head_size;
        let out = out.resize(self.rows.len() * width);
        let Self { kernels, entries, rows, .. } = self;
        let queries = Queries { kernels, attention, entries, rows, layer, sinks, qkv };
        match rows.len() * attention.kv_heads / (4 * self.pool.threads()) {
            0 => queries.split_by_pages(self.pool, self.partials, out),
            tile_rows => queries.split_by_rows(self.pool, tile_rows.min(MAX_TILE_TOKENS), out),
        }

        let seen = |row: &Row| attention.visible(row.position, row.len).count();
        self.count(self.kernels.attend.id, |row| 2 * width * seen(row));
        self.profile.charge(Stage::Attend);
    }

    /// Multiplies each head's result by the sigmoid of the gate that follows its query.
    pub(super) fn gate_heads(&mut self, attention: &Attention, qkv: &[f32], out: &mut [f32]) {
        let size = attention.head_size;
        let gate = self.kernels.gate;
        self.pool.chunks(out, attention.heads * size, |row, out, scratch| {
            let queries = qkv[row * attention.qkv_width()..].chunks(attention.query_stride());
            for (out, query) in out.chunks_exact_mut(size).zip(queries) {
                let result = scratch.floats.resize(size);
                result.copy_from_slice(out);
                gate(Activation::Sigmoid, &query[size..], result, out);
            }
        });
        self.profile.charge(Stage::Attend);
    }
}

/// One layer's queries, and the caches that they read.
struct Queries<'a> {
    kernels: &'a Kernels,
    attention: &'a Attention,
    entries: &'a [BatchEntry],
    rows: &'a [Row],
    layer: usize,
    sinks: Option<&'a [f32]>,
    qkv: &'a [f32],
}

impl Queries<'_> {
    fn size(&self) -> HeadSize {
        HeadSize(self.attention.head_size)
    }

    /// The query heads that share a KV head.
    fn group(&self) -> usize {
        self.attention.heads / self.attention.kv_heads
    }

    /// The sinks of those heads, if they have any.
    fn sinks_of(&self, kv_head: usize) -> &[f32] {
        self.sinks.map_or(&[], |sinks| &sinks[kv_head * self.group()..])
    }

    /// The length of one row's partials for one KV head.
    fn group_len(&self) -> usize {
        self.group() * self.size().partial_len()
    }

    /// The pages in which a row sees some position.
    fn pages(&self, row: &Row) -> RangeInclusive<usize> {
        let visible = self.attention.visible(row.position, row.len);
        visible.start() / PAGE..=visible.end() / PAGE
    }

    /// A thread takes some rows and one KV head through all their pages.
    fn split_by_rows(&self, pool: &mut Pool, tile_rows: usize, out: &mut [f32]) {
        let group_width = self.group() * self.attention.head_size;
        let width = self.attention.kv_heads * group_width;
        pool.tiles(out, width, [tile_rows, group_width], |mut tile, scratch| {
            let kv_head = tile.cols().start / group_width;
            let mut start = tile.rows().start;
            for run in self.rows[tile.rows()].chunk_by(|a, b| a.entry == b.entry) {
                let rows = start..start + run.len();
                let totals = self.all_pages(rows.clone(), kv_head, scratch);
                for (row, totals) in rows.zip(totals.chunks_exact(self.group_len())) {
                    finish(self.size(), totals, self.sinks_of(kv_head), tile.row_mut(row));
                }
                start += run.len();
            }
        });
    }

    /// A thread takes one page of one row and KV head. Then one merges a row's pages for a KV head.
    fn split_by_pages(&self, pool: &mut Pool, partials: &mut Aligned<Column>, out: &mut [f32]) {
        let Attention { kv_heads, head_size, .. } = *self.attention;
        // Partials are laid out as [row][page][KV head], the order of the pages in memory.
        let most_pages = self.rows.iter().map(|row| self.pages(row).count()).max().unwrap_or(0);
        let page_len = kv_heads * self.group_len();
        let partials = partials.resize(self.rows.len() * most_pages * page_len);
        pool.chunks(partials, self.group_len(), |tile, partials, scratch| {
            let row = tile / kv_heads / most_pages;
            if let Some(page) = self.pages(&self.rows[row]).nth(tile / kv_heads % most_pages) {
                self.one_page(row..row + 1, tile % kv_heads, page, partials, &mut scratch.kernel);
            }
        });
        let tile_heads =
            if most_pages < MIN_PAGES_TO_SHARE { self.rows.len() * kv_heads } else { 1 };
        let group_width = self.group() * head_size;
        pool.chunks(out, tile_heads * group_width, |tile, out, scratch| {
            for (index, out) in (tile * tile_heads..).zip(out.chunks_exact_mut(group_width)) {
                let row = index / kv_heads;
                let kv_head = index % kv_heads;
                let own = &partials[row * most_pages * page_len + kv_head * self.group_len()..];
                let totals = scratch.columns.resize(self.group_len());
                totals.copy_from_slice(&own[..self.group_len()]);
                for page in 1..self.pages(&self.rows[row]).count() {
                    let later = &own[page * page_len..][..self.group_len()];
                    (self.kernels.merge_attention)(self.size(), totals, later);
                }
                finish(self.size(), totals, self.sinks_of(kv_head), out);
            }
        });
    }

    /// Returns the merged partials of consecutive rows of one sequence.
    fn all_pages<'b>(
        &self,
        rows: Range<usize>,
        kv_head: usize,
        scratch: &'b mut ThreadScratch,
    ) -> &'b [Column] {
        let len = self.group_len();
        let run = &self.rows[rows.clone()];
        let (totals, later) =
            scratch.columns.resize(2 * run.len() * len).split_at_mut(run.len() * len);
        let mut partials_of = |part: Range<usize>, page, out: &mut [Column]| {
            let part = rows.start + part.start..rows.start + part.end;
            self.one_page(part, kv_head, page, out, &mut scratch.kernel);
        };
        for page in *self.pages(&run[0]).start()..=*self.pages(&run[run.len() - 1]).end() {
            // In order, the rows are: done before this page, going on, starting here, not started.
            let done = run.partition_point(|row| *self.pages(row).end() < page);
            let going_on = done..run.partition_point(|row| *self.pages(row).start() < page);
            let starting =
                going_on.end..run.partition_point(|row| *self.pages(row).start() <= page);

            partials_of(starting.clone(), page, &mut totals[starting.start * len..]);
            partials_of(going_on.clone(), page, later);
            let totals = &mut totals[going_on.start * len..going_on.end * len];
            (self.kernels.merge_attention)(self.size(), totals, &later[..totals.len()]);
        }
        totals
    }

    /// Writes one page's partials for consecutive rows of one sequence.
    fn one_page(
        &self,
        rows: Range<usize>,
        kv_head: usize,
        page: usize,
        out: &mut [Column],
        scratch: &mut Scratch,
    ) {
        if rows.is_empty() {
            return;
        }
        let Attention { head_size, score_scale, .. } = *self.attention;
        let group = self.group();
        let page_len = self.size().page_len();
        let cache = &self.entries[self.rows[rows.start].entry].state.kv;
        let keys_and_values = &cache.layer(page, self.layer)[kv_head * page_len..][..page_len];

        let count = rows.len() * group;
        let mut queries: [Query; QUERIES_PER_CALL] = Default::default();
        for first in (0..count).step_by(QUERIES_PER_CALL) {
            let queries = &mut queries[..QUERIES_PER_CALL.min(count - first)];
            for (number, query) in (first..).zip(&mut *queries) {
                let row = rows.start + number / group;
                let head = kv_head * group + number % group;
                let visible = self.attention.visible(self.rows[row].position, self.rows[row].len);
                let first_slot = visible.start().saturating_sub(page * PAGE);
                let start = row * self.attention.qkv_width() + head * self.attention.query_stride();
                query.values = &self.qkv[start..][..head_size];
                query.visible = first_slot..(visible.end() + 1 - page * PAGE).min(PAGE);
            }
            let out = &mut out[first * self.size().partial_len()..];
            (self.kernels.attend.run)(keys_and_values, queries, score_scale, out, scratch);
        }
    }
}
