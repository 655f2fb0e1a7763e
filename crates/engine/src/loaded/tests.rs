//! The screen against the full head, shared threads, and the memory budget.

use std::io::Write;
use std::slice;

use super::*;
use crate::exec::counts::OpCounts;
use crate::forward::batch::batches;
use crate::sample::Adjustments;
use crate::sample::select::{Candidate, keep_best};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/tiny");
const POSITIONS: usize = 2048;

fn load(path: impl Into<std::path::PathBuf>) -> LoadedModel {
    LoadedModel::new(&Source::Path(path.into()), &ModelOptions::default()).unwrap()
}

fn heldout(loaded: &LoadedModel) -> Vec<u32> {
    let text = std::fs::read_to_string(format!("{FIXTURES}/heldout.txt")).unwrap();
    loaded.checkpoint.text.tokenizer.encode(&text).unwrap()
}

impl LoadedModel {
    /// Gives the model a screen that is blind to the tokens from `first` on.
    pub(crate) fn blind_screen(&self, first: usize) {
        let mut screen =
            Screen::build(&self.checkpoint.spec, &self.checkpoint.weights, &mut self.executor())
                .unwrap();
        screen.as_mut().unwrap().erase_after(first);
        assert!(self.screen.set(screen).is_ok());
    }
}

/// Compares the top 40 at every position of a text, and returns the median of the rows rescored.
fn compare_top_40(loaded: &LoadedModel) -> u64 {
    let Checkpoint { weights, .. } = &loaded.checkpoint;
    let executor = &mut *loaded.executor();
    let screen = loaded.build_screen(executor).unwrap();
    let top = Adjustments::top(40);
    let mut refined = Vec::new();
    let mut rescored = Vec::new();
    for text in heldout(loaded)[..POSITIONS].chunks(512) {
        let mut entry = BatchEntry::new(loaded.new_state());
        for (span, logit_rows) in batches(text.len(), 0, 64) {
            entry.plan(&text[span], logit_rows);
            entry.may_screen = false;
            loaded.run(executor, slice::from_mut(&mut entry), &|| false).unwrap();
            entry.commit_all();
            let sorted = |row| {
                let logits = (0..).zip(executor.scores.logits(row, weights.head().rows()));
                let mut all = logits.map(|(id, &logit)| Candidate { id, logit }).collect();
                keep_best(&mut all, 40);
                all.to_vec()
            };
            let expected: Vec<_> = (0..logit_rows).map(sorted).collect();
            entry.may_screen = true;
            head::score(loaded.head().with_screen(screen), executor, slice::from_mut(&mut entry))
                .unwrap();
            for (row, expected) in expected.iter().enumerate() {
                let mut counts = OpCounts::default();
                let mut best = Vec::new();
                let (results, pool) = executor.results();
                head::best(loaded.head(), results, pool, row, &top, &mut counts, &mut best)
                    .unwrap();
                assert_eq!(&best, expected, "position {}", rescored.len());
                refined.push(counts.head_refined);
                rescored.push(counts.head_rescored);
            }
        }
    }
    for (what, rows) in [("refined", &mut refined), ("rescored", &mut rescored)] {
        rows.sort_unstable();
        println!("rows {what}: median {}, most {}", rows[POSITIONS / 2], rows[POSITIONS - 1]);
    }
    rescored[POSITIONS / 2]
}

#[test]
fn a_cap_on_the_logits_hides_no_token_from_the_screen() {
    // Under the second cap, many of the best logits tie.
    for cap in [8.0, 0.5] {
        let mut loaded = load(format!("{FIXTURES}/relu2-i2_s.gguf"));
        loaded.checkpoint.spec.logit_cap = Some(cap);
        compare_top_40(&loaded);
    }
}

#[test]
fn the_tiny_models_top_40_are_those_of_its_full_head() {
    let rescored = compare_top_40(&load(format!("{FIXTURES}/relu2-i2_s.gguf")));
    assert!((40..1024).contains(&rescored));
}

#[test]
fn real_models_top_40_are_those_of_their_full_heads() {
    for variable in ["TREFOIL_SMOLLM2", "TREFOIL_GEMMA3"] {
        match std::env::var_os(variable) {
            Some(path) => assert!((40..1000).contains(&compare_top_40(&load(path)))),
            None => _ = writeln!(std::io::stderr(), "skipped: {variable} is not set"),
        }
    }
}

#[test]
fn only_models_that_ask_for_it_share_threads_and_the_last_one_frees_them() {
    let source = Source::Path(format!("{FIXTURES}/silu-i2_s.gguf").into());
    let load = |share_threads, threads| {
        let threads = std::num::NonZeroUsize::new(threads);
        LoadedModel::new(&source, &ModelOptions { share_threads, threads, ..Default::default() })
    };
    let models = [(true, 3), (true, 3), (false, 3), (true, 4)].map(|(a, b)| load(a, b).unwrap());
    let shares = models.each_ref().map(|model| Arc::ptr_eq(&model.turns, &models[0].turns));
    assert_eq!(shares, [true, true, false, false]);
    let turns = Arc::downgrade(&models[0].turns);
    drop(models);
    assert!(turns.upgrade().is_none());
}

#[test]
fn the_copy_of_down_gets_only_memory_that_the_caches_leave() {
    let loaded = load(format!("{FIXTURES}/relu2-i2_s.gguf"));
    let budget = |available| {
        Budget::new(&loaded.checkpoint, &loaded.state_layout, &loaded.options, Room::new(available))
            .unwrap()
    };
    // Four layers of 768 columns, each 256 trits.
    let copy = 4 * 768 * 256 / 4;
    let least = loaded.budget.weights - copy + loaded.state_bytes(loaded.budget.context);
    assert!(
        loaded.budget.down_columns.is_some() && budget(least + 2 * copy).down_columns.is_some()
    );
    assert!(budget(least).down_columns.is_none());
    assert_eq!(budget(least).weights, loaded.budget.weights - copy);
    assert!(load(format!("{FIXTURES}/silu-i2_s.gguf")).budget.down_columns.is_none());
}

#[test]
fn the_screen_gives_way_to_a_context_and_a_refusal_names_its_limit() {
    let mut loaded = load(format!("{FIXTURES}/relu2-i2_s.gguf"));
    loaded.options.context = Some(512);
    loaded.options.skip_zeros = false;
    let budget = |loaded: &LoadedModel, room| {
        Budget::new(&loaded.checkpoint, &loaded.state_layout, &loaded.options, room)
    };
    let roomy = budget(&loaded, Room::new(usize::MAX)).unwrap();
    let tight = budget(&loaded, Room::new(roomy.weights + roomy.one_context - 1)).unwrap();
    assert!(roomy.has_screen && !tight.has_screen);

    let refusal = |loaded: &LoadedModel, room| budget(loaded, room).err().unwrap().to_string();
    assert!(
        refusal(&loaded, Room { unmapped: 1, ..Room::new(usize::MAX) }).contains("under ulimit -d")
    );
    assert!(!refusal(&loaded, Room::new(1)).contains("under"));
    loaded.options.cache_bytes = Some(1);
    assert!(refusal(&loaded, Room::new(usize::MAX)).contains("under --cache-memory"));
}
