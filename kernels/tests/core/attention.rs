//! Attention from end to end: store, attend page by page, merge, finish.

use half::f16;
use proptest::prelude::*;
use trefoil_kernels::attention::{Halves, HeadSize, PAGE, Query, finish};
use trefoil_kernels::{Kernels, LANES, Scratch};

use crate::support::*;

/// One KV head's keys and values, position after position.
struct History {
    size: usize,
    /// The factor on scores.
    scale: f32,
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
        Self {
            size,
            scale: 1.0 / (size as f32).sqrt(),
            keys: random.floats(len * size, 1.0),
            values: random.floats(len * size, 1.0),
        }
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

    /// Here a query's `visible` counts positions from 0, across pages.
    fn attend(&self, kernels: &Kernels, queries: &[Query], memory: Memory) -> Vec<f32> {
        let size = HeadSize(self.size);
        let len = size.partial_len();
        let (blank, mut scratch) = match memory {
            Memory::Fresh => (0.0, Scratch::default()),
            Memory::FullOfNan => (f32::NAN, used_scratch(kernels)),
        };
        let mut totals = vec![Vec::new(); queries.len()];
        for (index, page) in self.store(kernels, memory).iter().enumerate() {
            let slot = |position: usize| position.saturating_sub(index * PAGE).min(PAGE);
            let (within, totals): (Vec<_>, Vec<_>) = queries
                .iter()
                .map(|query| Query {
                    visible: slot(query.visible.start)..slot(query.visible.end),
                    ..*query
                })
                .zip(&mut totals)
                .filter(|(query, _)| !query.visible.is_empty())
                .unzip();
            let mut partials = vec![[blank; LANES]; within.len() * len];
            let page = guarded(page.as_flattened());
            let page = page.as_ref().as_chunks().0;
            (kernels.attend.run)(page, &within, self.scale, &mut partials, &mut scratch);
            for (total, partial) in totals.into_iter().zip(partials.chunks(len)) {
                if total.is_empty() {
                    total.extend_from_slice(partial);
                } else {
                    (kernels.merge_attention)(size, total, partial);
                }
            }
        }
        let mut out = vec![blank; queries.len() * self.size];
        finish(size, &totals.concat(), &[], &mut out);
        out
    }

    /// softmax(q·K × scale)·V, with K and V rounded to f16.
    fn formula(&self, queries: &[Query]) -> Vec<Expected> {
        let [keys, values] = [&self.keys, &self.values].map(|stored| through_f16(stored));
        let mut expected = Vec::new();
        for query in queries {
            let seen = query.visible.start * self.size..query.visible.end * self.size;
            let keys = keys[seen.clone()].chunks(self.size);
            let values = &values[seen];
            let scores: Vec<_> =
                keys.map(|key| dot(key, query.values) * f64::from(self.scale)).collect();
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
    values
        .chunks(size)
        .zip(visible)
        .map(|(values, end)| Query { values, visible: 0..end })
        .collect()
}

/// Checks the attention of every instruction set against the formula.
pub(crate) fn check_attention(size: usize, len: usize, queries: usize, random: &mut Random) {
    let history = History::random(size, len, random);
    let values = random.floats(queries * size, 2.0);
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
    fn any_window_and_scale_match_the_formula_whatever_shares_the_call(
        size in prop_oneof![1..80usize, Just(256)],
        len in 1..300usize,
        count in 1..14usize,
        sharpness in 0.2..1.5f32,
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let mut history = History::random(size, len, random);
        history.scale *= sharpness;
        let values = random.floats(count * size, 2.0);
        let queries: Vec<_> =
            values.chunks(size).map(|values| Query { values, visible: random.range(len) }).collect();
        let together = same_on_every_isa(|kernels| history.attend(kernels, &queries, Memory::FullOfNan));
        assert_close(&together, &history.formula(&queries));

        let kernels = every_isa().last().unwrap();
        for (query, together) in queries.chunks(1).zip(together.chunks(size)) {
            assert_same_bits(&history.attend(&kernels, query, Memory::Fresh), together, "alone");
        }
    }

    #[test]
    fn what_memory_held_before_does_not_matter(size in 1..80usize, len in 1..200usize, seed: u64) {
        let random = &mut Random(seed);
        let history = History::random(size, len, random);
        let values = random.floats(3 * size, 2.0);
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
fn a_window_slides_over_every_slot_of_a_page() {
    let size = 256;
    let window = PAGE + 5;
    let random = &mut Random(3);
    let history = History::random(size, PAGE + window, random);
    let values = random.floats((PAGE + 1) * size, 2.0);
    let queries: Vec<_> = (values.chunks(size).zip(0..))
        .map(|(values, start)| Query { values, visible: start..start + window })
        .collect();
    let found = same_on_every_isa(|kernels| history.attend(kernels, &queries, Memory::FullOfNan));
    assert_close(&found, &history.formula(&queries));
}

#[test]
fn a_prompt_of_1_to_70_equals_its_tokens_one_by_one() {
    // The prompt crosses into a second page. A token alone has no later positions in its cache.
    let size = 6;
    let start = PAGE - 30;
    let random = &mut Random(1);
    let whole = History::random(size, start + 70, random);
    let values = random.floats(70 * size, 2.0);
    let up_to = |len: usize| History {
        size,
        scale: whole.scale,
        keys: whole.keys[..len * size].to_vec(),
        values: whole.values[..len * size].to_vec(),
    };
    let queries: Vec<_> = (values.chunks(size).zip(start + 1..))
        .map(|(values, end)| Query { values, visible: 0..end })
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
    let history = History { size: values.len(), scale: 1.0, keys: zeros.clone(), values };
    // With one position to see, the output is that position's value.
    let query = [Query { values: &zeros, visible: 0..1 }];
    let found = same_on_every_isa(|kernels| history.attend(kernels, &query, Memory::Fresh));
    assert_eq!(found, through_f16(&history.values));
}

#[test]
fn scores_far_apart_pick_one_position_on_any_page() {
    let size = 16;
    let len = 2 * PAGE + 5;
    for (winner, rest, best) in [(0, -6e4, 6e4), (PAGE + 3, -6e4, -5e4), (len - 1, 5e4, 6e4)] {
        let mut history = History::random(size, len, &mut Random(2));
        history.keys.fill(rest);
        history.keys[winner * size..][..size].fill(best);
        let query = [Query { values: &[6e4; 16], visible: 0..len }];
        let found = same_on_every_isa(|kernels| history.attend(kernels, &query, Memory::Fresh));
        assert_eq!(found, through_f16(&history.values[winner * size..][..size]));
    }
}
