//! Attention's keys and values: f16, in pages that sequences with a common prefix share.
//!
//! Layers with the same window form a group, and a page holds [`PAGE`] positions of all the layers
//! in one group. So a page that has slid out of its window can be freed whole.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use memmap2::MmapMut;
use trefoil_kernels::attention::{Halves, HeadSize, PAGE};
use trefoil_model::{Attention, ModelSpec};

use super::snapshot::{Reader, Writer};
use crate::exec::memory;
use crate::types::Result;

/// Positions that are kept behind a window, so that a short rewind lands where it was aimed.
const SLACK: usize = PAGE;

/// Where each of a model's layers has its keys and values.
pub(super) struct KvLayout {
    groups: Vec<Group>,
    /// For each layer, its group and its part of that group's pages: none if it keeps no keys.
    layers: Vec<(usize, Range<usize>)>,
    /// The most tokens in one pass.
    batch: usize,
}

struct Group {
    window: Option<usize>,
    page_len: usize,
}

impl Group {
    fn page_bytes(&self) -> usize {
        self.page_len * size_of::<Halves>()
    }

    /// The pages that a sequence of `len` tokens needs in order to go on.
    fn needed(&self, len: usize) -> Range<usize> {
        let first = self.window.map_or(0, |window| (len + 1).saturating_sub(window));
        first / PAGE..len.div_ceil(PAGE)
    }
}

impl KvLayout {
    pub(super) fn new(spec: &ModelSpec, batch: usize) -> Self {
        let mut groups: Vec<Group> = Vec::new();
        let mut layers = Vec::new();
        for layer in &spec.layers {
            let Some(attention) = layer.attention().filter(|_| !layer.shares_kv()) else {
                layers.push((0, 0..0));
                continue;
            };
            let found = groups.iter().position(|group| group.window == attention.window);
            let index = found.unwrap_or_else(|| {
                groups.push(Group { window: attention.window, page_len: 0 });
                groups.len() - 1
            });
            let start = groups[index].page_len;
            groups[index].page_len += attention.kv_heads * HeadSize(attention.head_size).page_len();
            layers.push((index, start..groups[index].page_len));
        }
        Self { groups, layers, batch }
    }

    /// For texts that go through in one pass. No layer's keys outlive that layer, so all share a place.
    pub(super) fn for_one_pass(spec: &ModelSpec) -> Self {
        let len = |it: &Attention| it.kv_heads * HeadSize(it.head_size).page_len();
        let layers = spec.layers.iter().map(|layer| (0, 0..layer.attention().map_or(0, len)));
        let page_len = spec.attentions().map(len).max().unwrap_or(0);
        Self { groups: vec![Group { window: None, page_len }], layers: layers.collect(), batch: 0 }
    }

    /// The most memory that a cache with this many rewind points takes on its way to `len` tokens.
    pub(super) fn bytes_for(&self, len: usize, rewind_points: usize) -> usize {
        // A run of positions may start in the middle of a page.
        let pages_around = |positions: usize| positions.div_ceil(PAGE) + 1;
        let each = self.groups.iter().map(|group| {
            let most = group.window.map_or(usize::MAX, |window| {
                let live = pages_around((window + SLACK).saturating_add(self.batch));
                live + rewind_points * pages_around(window)
            });
            len.div_ceil(PAGE).min(most).saturating_mul(group.page_bytes())
        });
        each.fold(0, usize::saturating_add)
    }
}

/// One sequence's pages. A clone shares them; whoever then writes to a shared page gets a copy.
#[derive(Clone)]
pub(crate) struct KvCache {
    layout: Arc<KvLayout>,
    /// For each group, its pages by position. One that has been freed is `None`.
    tables: Vec<Vec<Option<Arc<MmapMut>>>>,
}

impl KvCache {
    pub(super) fn new(layout: &Arc<KvLayout>) -> Self {
        Self { layout: Arc::clone(layout), tables: vec![Vec::new(); layout.groups.len()] }
    }

    pub(super) fn bytes(&self) -> usize {
        self.tables.iter().flatten().flatten().map(|page| page.len()).sum()
    }

    /// Gives this cache pages of its own for these positions. They come fresh from the system.
    pub(super) fn make_writable(&mut self, positions: Range<usize>) -> Result<()> {
        let pages = positions.start / PAGE..positions.end.div_ceil(PAGE);
        for (table, group) in self.tables.iter_mut().zip(&self.layout.groups) {
            table.resize(table.len().max(pages.end), None);
            for slot in &mut table[pages.clone()] {
                if slot.as_mut().and_then(Arc::get_mut).is_none() {
                    let mut page = memory::fresh(group.page_bytes())?;
                    if let Some(shared) = slot {
                        page.copy_from_slice(shared);
                    }
                    *slot = Some(Arc::new(page));
                }
            }
        }
        Ok(())
    }

    /// Frees the pages beyond `len`, and those behind a window that no rewind point needs.
    pub(super) fn release(&mut self, len: usize, rewind_points: &[usize]) {
        for (table, group) in self.tables.iter_mut().zip(&self.layout.groups) {
            table.truncate(len.div_ceil(PAGE));
            let behind = group.needed(len.saturating_sub(SLACK)).start;
            for (index, slot) in table[..behind].iter_mut().enumerate() {
                if !rewind_points.iter().any(|&len| group.needed(len).contains(&index)) {
                    *slot = None;
                }
            }
        }
    }

    /// The greatest length, up to `len`, from which every layer can go on.
    pub(super) fn resume_point(&self, len: usize) -> usize {
        let can_resume = |&len: &usize| {
            let mut tables = self.tables.iter().zip(&self.layout.groups);
            tables.all(|(table, group)| table[group.needed(len)].iter().all(Option::is_some))
        };
        // Short of `len` itself, the best is the end of some run of pages that was kept.
        let page_ends = (1..=len / PAGE).rev().map(|pages| pages * PAGE);
        [len].into_iter().chain(page_ends).find(can_resume).unwrap_or(0)
    }

    pub(super) fn write(&self, len: usize, writer: &mut Writer) -> io::Result<()> {
        for page in self.tables.iter().flat_map(|table| &table[..len.div_ceil(PAGE)]) {
            writer.number(page.is_some().into())?;
            page.iter().try_for_each(|page| writer.bytes(page))?;
        }
        Ok(())
    }

    pub(super) fn read(&mut self, len: usize, reader: &mut Reader) -> Option<()> {
        for (table, group) in self.tables.iter_mut().zip(&self.layout.groups) {
            for _ in 0..len.div_ceil(PAGE) {
                let is_kept = reader.number()? != 0;
                table.push(if is_kept { Some(reader.block(group.page_bytes())?) } else { None });
            }
        }
        Some(())
    }

    /// One layer's part of a page: a kernel's page for each KV head.
    pub(crate) fn layer(&self, page: usize, layer: usize) -> &[Halves] {
        let (group, part) = &self.layout.layers[layer];
        let page = self.tables[*group][page].as_ref().expect("a page within the window is kept");
        &page.as_chunks().0[part.clone()]
    }

    /// The same, of a page that has been made writable.
    pub(crate) fn layer_mut(&mut self, page: usize, layer: usize) -> &mut [Halves] {
        let (group, part) = &self.layout.layers[layer];
        let page = self.tables[*group][page].as_mut().and_then(Arc::get_mut);
        &mut page.expect("a writable page is not shared").as_chunks_mut().0[part.clone()]
    }
}
