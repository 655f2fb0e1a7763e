//! A sequence's keys and values: f16, in pages that sequences with a common prefix share.

use std::sync::Arc;

use memmap2::MmapMut;
use trefoil_kernels::attention::{Halves, HeadSize, PAGE};
use trefoil_load::Config;

use crate::Result;
use crate::exec::memory;

/// [`PAGE`] positions of every layer and KV head. It comes fresh from the system when the
/// sequence reaches it.
type Page = MmapMut;

/// The tokens that have been through the model, and what attention remembers of them.
///
/// A clone shares the pages; whoever then writes to a shared page gets a copy.
#[derive(Clone)]
pub(crate) struct SequenceState {
    ids: Vec<u32>,
    pages: Vec<Arc<Page>>,
    layers: usize,
    /// The length of one layer within a page.
    layer_len: usize,
}

impl SequenceState {
    pub(crate) fn new(config: &Config) -> Self {
        let layer_len = config.kv_heads * HeadSize(config.head_size).page_len();
        Self { ids: Vec::new(), pages: Vec::new(), layers: config.layers, layer_len }
    }

    /// The memory that this many positions take.
    pub(crate) fn bytes_for(&self, positions: usize) -> usize {
        positions.div_ceil(PAGE).saturating_mul(self.layers * self.layer_len * size_of::<Halves>())
    }

    /// The memory that the pages may take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes_for(self.pages.len() * PAGE)
    }

    pub(crate) fn ids(&self) -> &[u32] {
        &self.ids
    }

    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    /// How many of `ids`, from the start, are here already.
    pub(crate) fn common_prefix(&self, ids: &[u32]) -> usize {
        self.ids.iter().zip(ids).take_while(|(a, b)| a == b).count()
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        self.ids.truncate(len);
        self.pages.truncate(self.ids.len().div_ceil(PAGE));
    }

    /// Makes the next `count` positions writable.
    pub(crate) fn reserve(&mut self, count: usize) -> Result<()> {
        self.ids.reserve(count);
        for index in self.len() / PAGE..(self.len() + count).div_ceil(PAGE) {
            if self.pages.get_mut(index).and_then(Arc::get_mut).is_some() {
                continue;
            }
            let mut page = memory::fresh(self.bytes_for(PAGE))?;
            match self.pages.get_mut(index) {
                Some(shared) => {
                    page.copy_from_slice(shared);
                    *shared = Arc::new(page);
                }
                None => self.pages.push(Arc::new(page)),
            }
        }
        Ok(())
    }

    /// Records that the reserved positions now hold these tokens.
    pub(crate) fn commit(&mut self, ids: &[u32]) {
        self.ids.extend_from_slice(ids);
    }

    /// One layer of a page: a kernel's page for each KV head.
    pub(crate) fn layer(&self, page: usize, layer: usize) -> &[Halves] {
        &self.pages[page].as_chunks().0[layer * self.layer_len..][..self.layer_len]
    }

    /// The same, of a page that [`Self::reserve`] made writable.
    pub(crate) fn layer_mut(&mut self, page: usize, layer: usize) -> &mut [Halves] {
        let page = Arc::get_mut(&mut self.pages[page]).expect("a reserved page is not shared");
        &mut page.as_chunks_mut().0[layer * self.layer_len..][..self.layer_len]
    }
}
