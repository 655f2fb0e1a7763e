//! Experts, Gemma 4 and LFM2, with one thing changed.

use safetensors::Dtype;
use serde_json::json;
use trefoil_gguf::{Tensor, TensorType};
use trefoil_model::Role;

use crate::support::*;

const QWEN: &str = "families/qwen3moe.gguf";
const QWEN_FOLDER: &str = "families/qwen3moe-hf";

#[test]
fn counts_that_do_not_fit_are_named() {
    let with = |key, count: u32| with_key(QWEN, &format!("qwen3moe.{key}"), count);
    refused(with("expert_count", 7), &["ffn_gate_inp", "6 rows", "expert_count is 7"]);
    refused(with("expert_count", 5000), &["expert_count", "4096"]);
    refused(with("expert_used_count", 7), &["expert_used_count is 7", "6"]);
    refused(with("expert_used_count", 0), &["expert_used_count"]);
    refused(with("expert_feed_forward_length", 16), &["ffn_gate_exps", "32 rows", "16"]);
}

#[test]
fn what_would_be_computed_otherwise_is_refused() {
    for (name, keys, word) in [
        (QWEN_FOLDER, json!({"mlp_only_layers": [0]}), "mlp_only_layers"),
        (QWEN_FOLDER, json!({"decoder_sparse_step": 2}), "decoder_sparse_step"),
        ("families/gpt-oss-hf", json!({"swiglu_limit": 9}), "swiglu_limit"),
        ("families/lfm2moe-hf", json!({"routed_scaling_factor": 2}), "routed_scaling_factor"),
        ("families/lfm2-hf", json!({"conv_bias": true}), "conv_bias"),
        ("families/lfm2-hf", json!({"conv_L_cache": 9}), "conv_L_cache"),
        ("families/lfm2-hf", json!({"layer_types": vec!["conv"; 4]}), "none of its layers"),
        ("families/maple-hf", json!({"nope_on_global_attention": false}), "nope_on_global"),
        ("families/gemma4-moe-hf", json!({"use_bidirectional_attention": "all"}), "bidirectional"),
        ("families/gemma4-moe-hf", json!({"num_kv_shared_layers": 1}), "no layer of its kind"),
        (
            "families/gemma4-moe-hf",
            json!({"per_layer_config": {"0": {"head_dim": 8}}}),
            "per_layer",
        ),
    ] {
        refused(with_config(name, keys), &[word]);
    }
    refused(with_key("families/maple.gguf", "maple.swiglu_clamp_exp", 3f32), &["clamp_exp", "7"]);
    let heads = with_key("random/llama.gguf", "llama.attention.head_count_kv", vec![2u32, 0]);
    refused(heads, &["head_count_kv", "no head"]);
}

#[test]
fn a_missing_or_odd_expert_is_named() {
    const NAME: &str = "model.layers.1.mlp.experts.4.up_proj.weight";
    let without = Folder::copy(QWEN_FOLDER).tensors(|all| all.retain(|it| it.0 != NAME));
    refused(without.load(), &[NAME, "missing"]);
    let odd = Folder::copy(QWEN_FOLDER).tensors(|all| entry(all, NAME).1 = Dtype::F16);
    refused(odd.load(), &[NAME, "F16", "BF16"]);
}

#[test]
fn gate_and_up_may_be_one_stack_or_two() {
    let joined = edited(QWEN, |draft| {
        let [gate, up] = ["gate", "up"].map(|part| {
            draft.remove_tensor(&format!("blk.0.ffn_{part}_exps.weight")).unwrap().data
        });
        let experts = gate.chunks(gate.len() / 6).zip(up.chunks(up.len() / 6));
        let data: Vec<_> = experts.flat_map(|(gate, up)| [gate, up].concat()).collect();
        let name = "blk.0.ffn_gate_up_exps.weight";
        draft.tensors.push(Tensor::new(name, TensorType::BF16, [32, 64, 6], data));
    });
    let [joined, apart] = [joined.unwrap(), load_fixture(QWEN)].map(|model| {
        let experts = &model.weights.layers[0].experts;
        [Role::ExpertGate, Role::ExpertUp].map(|role| expand(&experts[&role][4].weight))
    });
    assert_eq!(joined, apart);
}

#[test]
fn gemma_4_may_keep_keys_that_it_does_not_use_but_not_lack_those_that_it_does() {
    const GEMMA: &str = "families/gemma4-e.gguf";
    let spare = vector("blk.4.attn_k_norm.weight", &[1.0; 16]);
    assert!(edited(GEMMA, |draft| draft.tensors.push(spare)).is_ok());
    let name = "blk.1.attn_v.weight";
    refused(edited(GEMMA, |draft| _ = draft.remove_tensor(name)), &[name, "missing"]);
}

#[test]
fn gpt_oss_files_from_before_the_key_do_not_truncate_yarn() {
    const FILE: &str = "families/gpt-oss.gguf";
    let old = edited(FILE, |draft| {
        draft.metadata.remove("gpt-oss.rope.scaling.yarn_truncate").unwrap();
    });
    assert_eq!(old.unwrap().spec, load_fixture(FILE).spec);
}
