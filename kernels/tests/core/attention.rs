//! Attention from end to end: store, attend page by page, merge, finish.

use half::f16;
use proptest::prelude::*;
use trefoil_kernels::attention::{Halves, HeadSize, PAGE, Query, finish};
use trefoil_kernels::{Kernels, LANES, Scratch};

use crate::support::*;

/// One KV head's keys and values, position after position.
struct History {
    size: usize,
    keys: Vec<f32>,
    values: Vec<f32>,
}

/// What pages, partials and scratch hold before they are used.
#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Fresh,
    FullOfNan,
}

impl History {
    fn random(size: usize, len: usize, random: &mut Random) -> Self {
        Self { size, keys: random.floats(len * size, 1.0), values: random.floats(len * size, 1.0) }
    }

    fn store(&self, kernels: &Kernels, memory: Memory) -> Vec<Vec<Halves>> {
        let blank = [if memory == Memory::Fresh { 0 } else { 0xff }; 2 * LANES];
        let count = (self.keys.len() / self.size).div_ceil(PAGE);
        let mut pages = vec![vec![blank; HeadSize(self.size).page_len()]; count];
        let pairs = self.keys.chunks(self.size).zip(self.values.chunks(self.size));
        for (position, (key, value)) in pairs.enumerate() {
            (kernels.store_kv)(&mut pages[position / PAGE], position % PAGE, key, value);
        }
        pages
    }

    /// `queries` count what they see from position 0, and are sorted by that.
    fn attend(&self, kernels: &Kernels, queries: &[Query], memory: Memory) -> Vec<f32> {
        let (size, len) = (HeadSize(self.size), HeadSize(self.size).partial_len());
        let (blank, mut scratch) = match memory {
            Memory::Fresh => (0.0, Scratch::default()),
            Memory::FullOfNan => (f32::NAN, used_scratch(kernels)),
        };
        let mut totals = Vec::new();
        for (index, page) in self.store(kernels, memory).iter().enumerate() {
            let first = queries.partition_point(|query| query.visible <= index * PAGE);
            let within: Vec<_> = queries[first..]
                .iter()
                .map(|query| Query { visible: (query.visible - index * PAGE).min(PAGE), ..*query })
                .collect();
            let mut partials = vec![[blank; LANES]; within.len() * len];
            let page = guarded(page.as_flattened());
            (kernels.attend.run)(page.as_ref().as_chunks().0, &within, &mut partials, &mut scratch);
            if index == 0 {
                totals = partials;
            } else {
                (kernels.merge_attention)(size, &mut totals[first * len..], &partials);
            }
        }
        let mut out = vec![blank; queries.len() * self.size];
        finish(size, &totals, &mut out);
        out
    }

    /// softmax(q·K / √size)·V, with K and V rounded to f16.
    fn formula(&self, queries: &[Query]) -> Vec<Expected> {
        let [keys, values] = [&self.keys, &self.values].map(|stored| through_f16(stored));
        let mut expected = Vec::new();
        for query in queries {
            let keys = keys.chunks(self.size).take(query.visible);
            let scores: Vec<_> =
                keys.map(|key| dot(key, query.values) / (self.size as f64).sqrt()).collect();
            let max = scores.iter().copied().fold(f64::MIN, f64::max);
            let weights: Vec<_> = scores.iter().map(|score| (score - max).exp()).collect();
            let total: f64 = weights.iter().sum();
            expected.extend((0..self.size).map(|dimension| {
                let column = values[dimension..].iter().step_by(self.size);
                let sum: f64 = column.zip(&weights).map(|(&v, w)| f64::from(v) * w).sum();
                // Values are near 1. Skipping their rounding to f16 would cost some 2e-4.
                Expected { value: sum / total, slack: 2e-5 }
            }));
        }
        expected
    }
}

fn through_f16(values: &[f32]) -> Vec<f32> {
    values.iter().map(|&value| f16::from_f32_const(value).to_f32_const()).collect()
}

/// Queries that see random parts of `len` positions. The last sees all.
fn causal<'a>(values: &'a [f32], size: usize, len: usize, random: &mut Random) -> Vec<Query<'a>> {
    let mut visible: Vec<_> = (1..values.len() / size).map(|_| 1 + random.below(len)).collect();
    visible.sort_unstable();
    visible.push(len);
    values.chunks(size).zip(visible).map(|(values, visible)| Query { values, visible }).collect()
}

/// Checks the attention of every instruction set against the formula.
pub(crate) fn check_attention(size: usize, len: usize, queries: usize, random: &mut Random) {
    let (history, values) =
        (History::random(size, len, random), random.floats(queries * size, 2.0));
    let queries = causal(&values, size, len, random);
    let found = same_on_every_isa(|kernels| history.attend(kernels, &queries, Memory::Fresh));
    assert_close(&found, &history.formula(&queries));
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn attention_matches_the_formula(size in 1..140usize, len in 1..300usize, queries in 1..12usize, seed: u64) {
        check_attention(size, len, queries, &mut Random(seed));
    }

    #[test]
    fn what_memory_held_before_does_not_matter(size in 1..80usize, len in 1..200usize, seed: u64) {
        let random = &mut Random(seed);
        let (history, values) = (History::random(size, len, random), random.floats(3 * size, 2.0));
        let queries = causal(&values, size, len, random);
        for kernels in every_isa() {
            let fresh = history.attend(&kernels, &queries, Memory::Fresh);
            let used = history.attend(&kernels, &queries, Memory::FullOfNan);
            assert_same_bits(&used, &fresh, kernels.isa.name());
        }
    }
}

#[test]
fn real_head_sizes_match_the_formula_around_the_end_of_a_page() {
    for (size, len) in [(64, 2 * PAGE + 1), (96, PAGE - 1), (100, PAGE), (128, PAGE + 1), (256, 17)]
    {
        check_attention(size, len, 4, &mut Random(size as u64));
    }
}

#[test]
fn a_prompt_of_1_to_70_equals_its_tokens_one_by_one() {
    // The prompt crosses into a second page. A token alone has no later positions in its cache.
    let (size, start, random) = (6, PAGE - 30, &mut Random(1));
    let (whole, values) =
        (History::random(size, start + 70, random), random.floats(70 * size, 2.0));
    let up_to = |len: usize| History {
        size,
        keys: whole.keys[..len * size].to_vec(),
        values: whole.values[..len * size].to_vec(),
    };
    let queries: Vec<_> = (values.chunks(size).zip(start + 1..))
        .map(|(values, visible)| Query { values, visible })
        .collect();
    same_on_every_isa(|kernels| {
        let mut alone = Vec::new();
        for tokens in 1..=70 {
            let history = up_to(start + tokens);
            alone.extend(history.attend(kernels, &queries[tokens - 1..tokens], Memory::Fresh));
            let batched = history.attend(kernels, &queries[..tokens], Memory::Fresh);
            assert_same_bits(&batched, &alone, &format!("{tokens} tokens on {}", kernels.isa));
        }
        alone
    });
}

#[test]
fn values_are_stored_as_the_nearest_f16_with_ties_to_even() {
    let around_tie = |bits: u16| {
        let [low, high] = [bits, bits + 1].map(|bits| f16::from_bits(bits).to_f32_const());
        let tie = low.midpoint(high);
        [tie.next_down(), tie, -tie, tie.next_up()]
    };
    let mut values: Vec<f32> = (0..f16::MAX.to_bits()).step_by(127).flat_map(around_tie).collect();
    values.push(65520f32.next_down());
    let zeros = vec![0.0; values.len()];
    let history = History { size: values.len(), keys: zeros.clone(), values };
    // With one position to see, the output is that position's value.
    let query = [Query { values: &zeros, visible: 1 }];
    let found = same_on_every_isa(|kernels| history.attend(kernels, &query, Memory::Fresh));
    assert_eq!(found, through_f16(&history.values));
}

#[test]
fn scores_far_apart_pick_one_position_on_any_page() {
    let (size, len) = (16, 2 * PAGE + 5);
    for (winner, rest, best) in [(0, -6e4, 6e4), (PAGE + 3, -6e4, -5e4), (len - 1, 5e4, 6e4)] {
        let mut history = History::random(size, len, &mut Random(2));
        history.keys.fill(rest);
        history.keys[winner * size..][..size].fill(best);
        let query = [Query { values: &[6e4; 16], visible: len }];
        let found = same_on_every_isa(|kernels| history.attend(kernels, &query, Memory::Fresh));
        assert_eq!(found, through_f16(&history.values[winner * size..][..size]));
    }
}
