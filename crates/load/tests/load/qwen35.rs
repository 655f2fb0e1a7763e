//! Qwen3.5's keys and tensors.

use trefoil_gguf::Value;

use crate::support::*;

const FUSED: &str = "hybrid/qwen35.gguf";

#[test]
fn tensors_for_images_and_later_tokens_are_marked_as_skipped() {
    for (name, marks) in [(FUSED, &["blk.8."][..]), ("hybrid/qwen35-hf", &["visual.", "mtp."])] {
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
