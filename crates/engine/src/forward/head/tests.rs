//! The screen against the full head.

use std::slice;

use super::*;
use crate::forward::batch::batches;
use crate::receipt::{Level, Verifier};
use crate::{Model, Request};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/tiny");
const POSITIONS: usize = 2048;

/// Compares the top 40 at every position of a text, and returns the median of the rows rescored.
fn compare_top_40(model: &Model) -> u64 {
    let ids = model
        .tokenize(&std::fs::read_to_string(format!("{FIXTURES}/heldout.txt")).unwrap())
        .unwrap();
    model.warm_up().unwrap();
    let (loaded, top, mut rescored) = (&model.loaded, Adjustments::top(40), Vec::new());
    let machine = &mut *loaded.machine();
    for text in ids[..POSITIONS].chunks(512) {
        let mut entry = BatchEntry::new(loaded.new_state());
        for (span, wanted) in batches(text.len(), 0, 64) {
            entry.plan(&text[span], wanted);
            machine.run(&loaded.checkpoint, slice::from_mut(&mut entry), false, &|| false).unwrap();
            let sorted = |row| {
                let mut all = (0..)
                    .zip(machine.head.logits(row))
                    .map(|(id, &logit)| Candidate { id, logit })
                    .collect();
                keep_best(&mut all, 40);
                all.to_vec()
            };
            let expected: Vec<_> = (0..wanted).map(sorted).collect();
            machine.score(&loaded.checkpoint, slice::from_mut(&mut entry), true).unwrap();
            for (row, expected) in expected.iter().enumerate() {
                let (mut work, mut best) = (OpCounts::default(), Vec::new());
                machine.best(&loaded.checkpoint, row, &top, &mut work, &mut best).unwrap();
                assert_eq!(&best, expected, "position {}", rescored.len());
                rescored.push(work.head_rescored);
            }
        }
    }
    rescored.sort_unstable();
    println!("rows rescored: median {}, most {}", rescored[POSITIONS / 2], rescored[POSITIONS - 1]);
    rescored[POSITIONS / 2]
}

#[test]
fn the_tiny_models_top_40_are_those_of_its_full_head() {
    let rescored = compare_top_40(&Model::load(format!("{FIXTURES}/relu2-i2_s.gguf")).unwrap());
    assert!((40..1024).contains(&rescored));
}

#[test]
fn smollm2s_top_40_are_those_of_its_full_head() {
    let Some(folder) = std::env::var_os("TREFOIL_SMOLLM2") else {
        return eprintln!("skipped: TREFOIL_SMOLLM2 is not set");
    };
    assert!((40..1000).contains(&compare_top_40(&Model::load(folder).unwrap())));
}

#[test]
fn a_replay_reports_a_miss_of_the_screen_as_a_miss() {
    let model = Model::load(format!("{FIXTURES}/relu2-i2_s.gguf")).unwrap();
    model.warm_up().unwrap();
    // No real miss is known, so this screen is blinded to the later tokens.
    model.loaded.machine().head.screen.as_mut().unwrap().erase_after(256);
    let mut request = Request::text("It is a truth universally acknowledged, that").max_tokens(12);
    request.receipt = true;
    let receipt = model.generate(request).unwrap().finish().unwrap().receipt().unwrap();

    let report = Verifier::default().replay_with(&model).verify(&receipt.to_json()).unwrap();
    assert_eq!((report.level, report.failure), (Some(Level::Replay), None));
    assert!(!report.screen_misses.is_empty());
}

#[test]
fn ties_go_to_the_lower_id() {
    let (mut scores, mut best) = (vec![1.0; 500], Vec::new());
    (scores[0], scores[499]) = (0.0, 2.0);
    best_of(&scores, 3, |id| id != 2, &mut best);
    assert_eq!(best.iter().map(|candidate| candidate.id).collect::<Vec<_>>(), [499, 1, 3]);
}
