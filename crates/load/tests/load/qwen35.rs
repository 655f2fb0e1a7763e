//! Qwen3.5's keys and tensors.

use serde_json::json;
use trefoil_gguf::Value;

use crate::support::*;

const FOLDER: &str = "hybrid/qwen35-hf";
const FUSED: &str = "hybrid/qwen35.gguf";

#[test]
fn tensors_for_images_and_later_tokens_are_marked_as_skipped() {
    for (name, marks) in [(FUSED, &["blk.8."][..]), (FOLDER, &["visual.", "mtp."])] {
        let model = load_fixture(name);
        assert_eq!(model.spec.layers.len(), 8);
        for tensor in &model.tensors {
            let expected = marks.iter().any(|mark| tensor.name.contains(mark));
            assert_eq!(tensor.skipped, expected, "{}", tensor.name);
        }
        assert!(model.tensors.iter().filter(|tensor| tensor.skipped).count() >= 15);
    }
}

#[test]
fn sizes_that_disagree_name_their_key() {
    let cases: [(&str, Value); 9] = [
        ("ssm.conv_kernel", 3u32.into()),
        ("ssm.state_size", 24u32.into()),
        ("ssm.group_count", 4u32.into()),
        ("ssm.group_count", 3u32.into()),
        ("ssm.inner_size", 64u32.into()),
        ("ssm.time_step_rank", 4u32.into()),
        ("rope.dimension_count", 66u32.into()),
        ("nextn_predict_layers", 9u32.into()),
        ("attention.recurrent_layers", vec![true, false].into()),
    ];
    for (key, value) in cases {
        refused(with_key(FUSED, &format!("qwen35.{key}"), value), &[key]);
    }
}

#[test]
fn a_tensor_that_is_there_both_fused_and_alone_is_refused() {
    let unfused = draft("hybrid/qwen35-unfused.gguf");
    let gates = ["blk.0.ssm_beta.weight", "blk.0.ssm_alpha.weight"];
    let gates = unfused.tensors.into_iter().filter(|tensor| gates.contains(&&*tensor.name));
    refused(edited(FUSED, |draft| draft.tensors.extend(gates)), &["blk.0.ssm_beta_alpha.weight"]);
}

#[test]
fn layers_are_not_taken_for_blocks_that_predict_later_tokens() {
    refused(with_key(FUSED, "qwen35.nextn_predict_layers", 5u32), &["tensors for more layers"]);
}

#[test]
fn a_memory_that_would_grow_is_refused() {
    let grow = |draft: &mut _| overwrite(draft, "blk.1.ssm_a", 4, &1f32.to_le_bytes());
    refused(edited(FUSED, grow), &["blk.1.ssm_a", "above 0"]);
}

#[test]
fn folders_that_compute_something_else_are_refused() {
    let classifier = json!({ "architectures": ["Qwen3_5ForSequenceClassification"] });
    refused(with_config(FOLDER, classifier), &["architectures", "Classification"]);
    refused(Folder::copy(FOLDER).write("hadamard_packing.json", "{}").load(), &["rotated"]);

    let with_inner = |key: &str, value: serde_json::Value| {
        let folder = Folder::copy(FOLDER);
        let mut config: serde_json::Value =
            serde_json::from_slice(&folder.read("config.json")).unwrap();
        config["tie_word_embeddings"].take();
        config["text_config"][key] = value;
        folder.write("config.json", config.to_string()).load()
    };
    with_inner("output_gate_type", json!("swish")).unwrap();
    refused(with_inner("output_gate_type", json!("sigmoid")), &["output_gate_type", "sigmoid"]);
    refused(with_inner("tie_word_embeddings", json!(false)), &["lm_head"]);
}

#[test]
fn a_folder_whose_prefixes_are_repeated_loads() {
    let folder = Folder::copy(FOLDER).tensors(|entries| {
        for (name, ..) in entries {
            *name = name.replace("language_model.", &"language_model.".repeat(3));
            *name = name.replace("model.visual.", "model.language_model.visual.");
        }
    });
    assert_eq!(folder.load().unwrap().weights.final_norm, load_fixture(FOLDER).weights.final_norm);
}
