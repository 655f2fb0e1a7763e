//! Prism's rotation: whatever we would not apply exactly is refused.

use trefoil_gguf::{Draft, Value};

use crate::support::*;

const BONSAI: &str = "bonsai2/pq2_0.gguf";

fn key(name: &str) -> String {
    format!("prism.hadamard.{name}")
}

fn names(names: &[&str]) -> Value {
    names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>().into()
}

#[test]
fn values_that_are_not_implemented_are_refused_by_their_key() {
    let cases: [(&str, Value, &str); 16] = [
        ("version", 3u32.into(), "version"),
        ("version", 1u32.into(), "tied_output"),
        ("tied_output", false.into(), "version"),
        ("block_size", 96u32.into(), "power of two"),
        ("block_size", 512u32.into(), "does not divide 256"),
        ("transform", "paley".into(), "paley"),
        ("axis", "output".into(), "output"),
        ("sign_mode", "seeded".into(), "seeded"),
        ("sign_mode", "identity".into(), "sign_"),
        ("sign_widths", vec![256i32, 256].into(), "distinct widths"),
        ("sign_widths", vec![128i32, 640].into(), "lacks"),
        ("sign_values", vec![0i32; 768].into(), "1 and -1"),
        ("weight_names", names(&["blk.9.ffn_up.weight"]), "does not have"),
        ("weight_names", names(&["blk.0.ssm_alpha.weight"]), "cannot be rotated"),
        ("inverse_weight_names", names(&["blk.0.ffn_up.weight"]), "token_embd.weight"),
        ("not_invented_yet", true.into(), "not_invented_yet"),
    ];
    for (name, value, word) in cases {
        refused(with_key(BONSAI, &key(name), value), &["prism.hadamard.", word]);
    }
}

#[test]
fn a_missing_key_is_named() {
    let required =
        ["version", "block_size", "transform", "axis", "sign_mode", "sign_values", "weight_names"];
    for key in required.map(key) {
        refused(edited(BONSAI, |draft| _ = draft.metadata.remove(&key)), &[&key]);
    }
    let without = |draft: &mut Draft| _ = draft.metadata.remove(&key("inverse_weight_names"));
    refused(edited(BONSAI, without), &["tied_output"]);
}

#[test]
fn a_family_that_is_never_rotated_refuses_the_keys() {
    refused(with_key("windowed/gemma3.gguf", &key("version"), 1u32), &[&key("version")]);
}
