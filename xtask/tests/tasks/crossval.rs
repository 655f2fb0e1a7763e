//! Cross-validation passes the real thing, and fails what is subtly wrong.

use std::fs;

use tempfile::TempDir;
use trefoil_gguf::{Draft, Gguf, Value};

use crate::support::{fixture, xtask};

/// The report on a copy of the squared-ReLU model with one key set.
fn report_with(key: &str, value: impl Into<Value>, status: i32) -> String {
    report_on_copy("tiny/relu2-i2_s.gguf", &format!("bitnet-b1.58.{key}"), value, status)
}

fn report_on_copy(model: &str, key: &str, value: impl Into<Value>, status: i32) -> String {
    let mut draft = Draft::from(&Gguf::open(fixture(model)).unwrap());
    draft.metadata.set(key, value);
    let folder = TempDir::new().unwrap();
    let copy = folder.path().join("copy.gguf");
    fs::write(&copy, draft.to_bytes().unwrap()).unwrap();
    xtask(&["crossval", "--model", copy.to_str().unwrap()], status).0
}

#[test]
fn every_format_passes_and_two_runs_print_the_same() {
    let (report, _) = xtask(&["crossval"], 0);
    for folder in ["tiny", "bonsai2"] {
        for entry in fs::read_dir(fixture(folder)).unwrap() {
            let name = format!("{folder}/{}", entry.unwrap().file_name().display());
            let is_model = name.ends_with(".gguf") || name.ends_with("-hf");
            assert_eq!(report.contains(&format!("\n| {name} ")), is_model, "{name} in {report}");
        }
    }
    assert_eq!(report, xtask(&["crossval"], 0).0);
}

#[test]
fn the_wrong_rope_base_fails() {
    assert!(report_with("rope.freq_base", 500_000f32, 0).contains("1 of 1 comparisons pass"));
    let report = report_with("rope.freq_base", 10_000f32, 1);
    assert!(report.contains("the mean cosine is") && report.contains("below 0.9998"), "{report}");
    // Position 0 is not rotated, whatever the base.
    assert!(report.contains(" position ") && !report.contains(" position 0 "), "{report}");
}

#[test]
fn the_wrong_activation_fails() {
    assert!(report_with("hidden_activation", "relu2", 0).contains("1 of 1 comparisons pass"));
    let report = report_with("hidden_activation", "silu", 1);
    assert!(report.contains("the minimum cosine is") && report.contains("below 0.998"), "{report}");
}

#[test]
fn the_wrong_rotation_fails() {
    let in_blocks_of = |size: u32, status| {
        report_on_copy("bonsai2/pq2_0.gguf", "prism.hadamard.block_size", size, status)
    };
    assert!(in_blocks_of(128, 0).contains("≥ 0.995 at every position and ≥ 0.999 on average"));
    let report = in_blocks_of(256, 1);
    assert!(report.contains("the minimum cosine is") && report.contains("below 0.995"), "{report}");
}

#[test]
fn a_model_that_we_cannot_run_fails() {
    let model = fixture("tiny/silu-i2_s.gguf");
    let (report, _) = xtask(&["crossval", "--model", &model, "--", "--isa", "abacus"], 1);
    assert!(report.contains("abacus") && report.contains("0 of 2 comparisons pass"), "{report}");
}

#[test]
fn a_missing_reference_is_an_error() {
    let (_, error) = xtask(&["crossval", "--model", &fixture("random/llama.gguf")], 1);
    assert!(error.contains("add --llama-cpp or --bitnet-cpp"), "{error}");
    let (_, error) = xtask(&["crossval", "--llama-cpp", &fixture("tiny")], 1);
    assert!(error.contains("it has no llama.h"), "{error}");
    let (_, error) = xtask(&["crossval", "--file", &fixture("tiny/heldout.txt")], 2);
    assert!(error.contains("--llama-cpp"), "{error}");
}
