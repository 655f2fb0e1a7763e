//! Attention for one KV head, over a cache that is 2,048 positions deep.

use std::hint::black_box;

use criterion::Criterion;
use trefoil_kernels::attention::{Halves, HeadSize, PAGE, Query};
use trefoil_kernels::{Aligned, Column, Kernels, Scratch};

use crate::data::{HEAD_SIZE, QUERIES_PER_KV_HEAD, floats, on_every_isa};

const DEPTH: usize = 2048;
const SIZE: HeadSize = HeadSize(HEAD_SIZE);

/// Writes a key and a value, which follow each other in `pairs`, at every position.
fn store(kernels: &Kernels, pages: &mut [Halves], pairs: &[f32]) {
    for (position, pair) in pairs.chunks(2 * HEAD_SIZE).enumerate() {
        let page = &mut pages[position / PAGE * SIZE.page_len()..][..SIZE.page_len()];
        (kernels.store_kv)(page, position % PAGE, &pair[..HEAD_SIZE], &pair[HEAD_SIZE..]);
    }
}

pub(crate) fn benchmark(criterion: &mut Criterion) {
    let pairs = floats(DEPTH * 2 * HEAD_SIZE);
    let mut pages = Aligned::default();
    let pages = pages.resize(DEPTH / PAGE * SIZE.page_len());
    on_every_isa(criterion, "store_kv", pairs.len(), |bencher, kernels| {
        bencher.iter(|| store(kernels, black_box(pages), &pairs));
    });

    let scale = 1.0 / (HEAD_SIZE as f32).sqrt();
    for tokens in [1, 32] {
        let values = floats(tokens * QUERIES_PER_KV_HEAD * HEAD_SIZE);
        let queries: Vec<_> =
            values.chunks(HEAD_SIZE).map(|values| Query { values, visible: 0..PAGE }).collect();
        let name = format!("attention/{DEPTH}x{tokens}");
        on_every_isa(criterion, &name, queries.len() * pairs.len(), |bencher, kernels| {
            store(kernels, pages, &pairs);
            let mut both = Aligned::<Column>::default();
            let mut scratch = Scratch::default();
            let len = queries.len() * SIZE.partial_len();
            let (totals, partials) = both.resize(2 * len).split_at_mut(len);
            let (first, later) = pages.split_at(SIZE.page_len());
            bencher.iter(|| {
                (kernels.attend.run)(first, &queries, scale, totals, &mut scratch);
                for page in later.chunks(SIZE.page_len()) {
                    (kernels.attend.run)(page, &queries, scale, partials, &mut scratch);
                    (kernels.merge_attention)(SIZE, black_box(totals), partials);
                }
            });
        });
    }
}
