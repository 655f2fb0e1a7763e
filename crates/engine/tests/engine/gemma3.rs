//! The real Gemma 3 270M, as a Q4_K_M file. These tests need `TREFOIL_GEMMA3` to name it.

use std::io::Write;

use trefoil::receipt::{Level, Verifier};
use trefoil::{Isa, Model, ModelOptions, Prompt, Request};

use crate::support::*;

fn gemma3(change: impl FnOnce(&mut ModelOptions)) -> Option<Model> {
    let Some(path) = std::env::var_os("TREFOIL_GEMMA3") else {
        _ = writeln!(std::io::stderr(), "skipped: TREFOIL_GEMMA3 is not set");
        return None;
    };
    Some(options(change).load(path).unwrap())
}

#[test]
fn it_continues_a_text_on_quantized_kernels_and_its_receipt_replays() {
    let Some(model) = gemma3(|options| options.strict = true) else { return };
    let mut request = Request::text("Monday, Tuesday, Wednesday,").max_tokens(6);
    request.receipt = true;
    let finish = run(&model, request);
    assert!(finish.text.starts_with(" Thursday, Friday"), "{:?}", finish.text);
    let receipt = finish.receipt().unwrap().to_json();
    let report = Verifier::default().replay_with(&model).verify(&receipt).unwrap();
    assert_eq!((report.level, report.failure), (Some(Level::Replay), None));
}

#[test]
fn past_its_window_every_isa_thread_count_and_batch_gives_the_same_bits() {
    let mut expected = None;
    for (isa, (threads, batch)) in
        Isa::supported().zip([(2, 256), (3, 100), (1, 37), (5, 640), (4, 64)])
    {
        let Some(model) = gemma3(|options| {
            options.isa = Some(isa);
            options.threads = Some(non_zero(threads));
            options.batch = non_zero(batch);
        }) else {
            return;
        };
        let ids = model.encode(&Prompt::Text(heldout())).unwrap();
        let mut sequence = model.sequence();
        let mut found = sequence.prefill(&ids[..660]).unwrap().to_vec();
        found.extend(sequence.step(ids[660]).unwrap());
        assert!(bits(&found) == bits(expected.get_or_insert_with(|| found.clone())), "{isa}");
    }
}
