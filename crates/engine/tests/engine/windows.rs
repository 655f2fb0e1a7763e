//! Sliding windows and recurrent layers forget the past, and that changes no result.

use trefoil::{Isa, Prompt, Request};

use crate::support::*;

/// Its window, of 139 positions, is longer than a page.
const LONG_WINDOW: &str = "windowed/gemma3-odd-hf";

fn long_text() -> Vec<u32> {
    read_ids("windowed/tokens.txt").repeat(3)[..700].to_vec()
}

#[test]
fn no_isa_thread_count_or_batch_changes_a_bit() {
    let ids = long_text();
    for name in [GEMMA, LONG_WINDOW, "windowed/mistral-hf", QWEN35] {
        let expected = logits(&load(name, |options| options.batch = non_zero(1)), &ids);
        let setups = [(1, 256), (2, 7), (3, 127), (5, 1), (9, 33), (2, 700)];
        for (isa, (threads, batch)) in
            Isa::supported().collect::<Vec<_>>().iter().cycle().zip(setups)
        {
            let model = load(name, |options| {
                options.isa = Some(*isa);
                options.threads = Some(non_zero(threads));
                options.batch = non_zero(batch);
            });
            let what = format!("{name}, {isa}, {threads} threads, batches of {batch}");
            assert!(bits(&logits(&model, &ids)) == bits(&expected), "{what}");
            let last = model.sequence().prefill(&ids).unwrap().to_vec();
            assert!(bits(&expected).ends_with(bits(&last)), "{what}");
        }
    }
}

#[test]
fn a_sequence_can_be_cut_to_any_length() {
    let ids = long_text();
    for name in [GEMMA, LONG_WINDOW, QWEN35] {
        let model = load(name, |_| {});
        let expected = logits(&model, &ids);
        let mut sequence = model.sequence();
        for len in [699, 572, 500, 384, 129, 128, 3, 0] {
            sequence.prefill(&ids[sequence.ids().len()..]).unwrap();
            sequence.truncate(len);
            assert_eq!((sequence.ids(), sequence.logits()), (&ids[..len], None));
            let found = sequence.step(ids[len]).unwrap();
            assert!(bits(found) == bits(&expected[len * found.len()..][..found.len()]), "{len}");
            sequence.truncate(len);
        }
    }
}

#[test]
fn a_sequence_that_was_cut_back_far_still_generates_and_survives_a_cancelled_request() {
    let ids = long_text();
    for name in [GEMMA, QWEN35] {
        let model = load(name, |_| {});
        let mut sequence = model.sequence();
        sequence.prefill(&ids).unwrap();
        sequence.truncate(200);

        let cancelled = Request::new(Prompt::Ids(vec![5]));
        cancelled.canceller.cancel();
        sequence.generate(cancelled, |_| {}).unwrap();
        assert_eq!(sequence.ids(), &ids[..200]);

        let found = sequence.generate(sampled(&ids[..210], 1, 9), |_| {}).unwrap();
        assert_eq!(found.token_ids, run(&load(name, |_| {}), sampled(&ids[..210], 1, 9)).token_ids);
        assert!(sequence.ids().starts_with(&ids[..210]));
    }
}
