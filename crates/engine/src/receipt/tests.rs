//! What only a broken screen can show.

use super::{Level, Verifier};
use crate::api::Model;
use crate::types::Request;

#[test]
fn a_replay_reports_a_miss_of_the_screen_as_a_miss() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/tiny/relu2-i2_s.gguf");
    let model = Model::load(path).unwrap();
    // No real miss is known.
    model.loaded.blind_screen(256);
    let mut request = Request::text("It is a truth universally acknowledged, that").max_tokens(12);
    request.receipt = true;
    let receipt = model.generate(request).unwrap().finish().unwrap().receipt().unwrap();

    let report = Verifier::default().replay_with(&model).verify(&receipt.to_json()).unwrap();
    assert_eq!((report.level, report.failure), (Some(Level::Replay), None));
    assert!(!report.screen_misses.is_empty());
}
