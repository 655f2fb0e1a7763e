//! Receipts that a release wrote stay valid. `fixtures/README.md` says what each one shows.

use std::fs;
use std::path::Path;

use serde_json::Value;
use trefoil::Model;
use trefoil::receipt::{Level, Verifier};

/// The receipts of runs on float weights, by the start of their names.
const FLOAT: [&str; 3] = ["f32-", "f16-", "bf16-"];

/// Replays each receipt in a folder with default options, and returns how many there were.
fn replay_all(folder: &str) -> usize {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut count = 0;
    let mut failures = Vec::new();
    for entry in fs::read_dir(root.join(folder)).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_str().unwrap();
        if !name.ends_with(".json") {
            continue;
        }
        let json = fs::read_to_string(&path).unwrap();
        let receipt: Value = serde_json::from_str(&json).unwrap();
        let model = Model::load(root.join(receipt["model"]["path"].as_str().unwrap())).unwrap();
        let is_float = FLOAT.iter().any(|start| name.starts_with(start));
        let verifier = Verifier::default().allow_float(is_float).replay_with(&model);
        let report = verifier.verify(&json).unwrap();
        if report.level != Some(Level::Replay) || !report.screen_misses.is_empty() {
            failures.push(format!("{name}: {report:?}"));
        }
        count += 1;
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    count
}

#[test]
fn released_receipts_replay() {
    assert_eq!(replay_all("fixtures/receipts"), 39);
}

#[test]
fn released_receipts_of_format_2_replay() {
    assert_eq!(replay_all("fixtures/receipts/0.1.1"), 28);
}

/// Their bits are those of `--kernel`, which format 1 does not record.
#[test]
fn released_receipts_of_repacked_block_types_replay() {
    assert_eq!(replay_all("fixtures/receipts/kernel"), 6);
}
