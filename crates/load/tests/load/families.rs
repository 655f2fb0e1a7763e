//! The keys that only one family has.

use serde_json::json;
use trefoil_gguf::Value;

use crate::support::*;

const GEMMA: &str = "windowed/gemma3.gguf";
const GEMMA_FOLDER: &str = "windowed/gemma3-hf";
const MISTRAL: &str = "windowed/mistral-hf";

fn windows(model: Loaded) -> Vec<usize> {
    model.unwrap().spec.attentions().map(|attention| attention.window.unwrap_or(0)).collect()
}

#[test]
fn gemmas_layers_slide_as_its_keys_say() {
    let pattern = |value: Value| with_key(GEMMA, "gemma3.attention.sliding_window_pattern", value);
    assert_eq!(windows(load_path(fixture(GEMMA))), [21, 21, 21, 21, 21, 0, 21]);
    assert_eq!(windows(pattern(3u32.into())), [21, 21, 0, 21, 21, 0, 21]);
    let listed = vec![false, true, false, false, false, false, true];
    assert_eq!(windows(pattern(listed.into())), [0, 21, 0, 0, 0, 0, 21]);
    refused(pattern(vec![true; 20].into()), &["sliding_window_pattern", "list of 7"]);
    assert_eq!(windows(with_key(GEMMA, "gemma3.attention.sliding_window", 0u32)), [0; 7]);

    let period = json!({"layer_types": null, "sliding_window_pattern": 2});
    assert_eq!(windows(with_config(GEMMA_FOLDER, period)), [21, 0, 21, 0, 21, 0, 21]);
}

#[test]
fn a_gemma_of_62_layers_scales_its_scores_by_width_over_heads() {
    let deep = edited(GEMMA, |draft| {
        draft.metadata.set("gemma3.block_count", 62u32);
        let first = draft.tensors.iter().filter(|tensor| tensor.name.starts_with("blk.0."));
        for tensor in first.cloned().collect::<Vec<_>>() {
            draft.tensors.extend((7..62).map(|layer| {
                let mut copy = tensor.clone();
                copy.name = tensor.name.replace("blk.0.", &format!("blk.{layer}."));
                copy
            }));
        }
    });
    assert_eq!(deep.unwrap().spec.first_parts().0.score_scale, 1.0 / (32f32 / 4.0).sqrt());
    assert_eq!(load_fixture(GEMMA).spec.first_parts().0.score_scale, 1.0 / 16f32.sqrt());
}

#[test]
fn what_transformers_reads_for_gemma_and_we_lack_stops_the_load() {
    for (keys, key) in [
        (json!({"attn_logit_softcapping": 50.0}), "attn_logit_softcapping"),
        (json!({"use_bidirectional_attention": true}), "how to pool"),
        (json!({"hidden_activation": "mish"}), "hidden_activation"),
        (json!({"layer_types": ["sliding_attention"]}), "layer_types"),
        (json!({"sliding_window": null}), "sliding_window"),
        (json!({"rope_parameters": {"rope_theta": 5}}), "rope_parameters.rope_theta"),
        (json!({"architectures": ["Gemma3ForSequenceClassification"]}), "architectures"),
    ] {
        refused(with_config(GEMMA_FOLDER, keys), &[key]);
    }
    let capped = with_key(GEMMA, "gemma3.final_logit_softcapping", 30f32).unwrap();
    assert_eq!(capped.spec.logit_cap, Some(30.0));
    let others = json!({"hidden_act": "gelu", "mlp_bias": true, "use_sliding_window": false});
    assert_eq!(with_config(GEMMA_FOLDER, others).unwrap().spec, load_fixture(GEMMA_FOLDER).spec);
}

#[test]
fn a_multimodal_gemma_ties_its_head_by_the_outer_key() {
    let untied =
        with_config("windowed/gemma3-multimodal-hf", json!({"tie_word_embeddings": false}));
    refused(untied, &["lm_head.weight", "missing"]);
}

#[test]
fn gemma_ignores_an_outer_original_context() {
    let mut keys = json!({"rope_scaling": {"rope_type": "yarn", "factor": 4}});
    let expected = with_config(GEMMA_FOLDER, keys.clone()).unwrap().spec;
    keys["original_max_position_embeddings"] = json!(64);
    assert_eq!(with_config(GEMMA_FOLDER, keys).unwrap().spec, expected);
}

#[test]
fn a_window_that_qwens_keys_turn_off_is_no_window() {
    let llama = |keys| with_config("random/llama-hf", keys);
    assert_eq!(windows(llama(json!({"sliding_window": 8, "use_sliding_window": false}))), [0, 0]);
    refused(llama(json!({"sliding_window": 8})), &["sliding_window"]);
    let on = json!({"use_sliding_window": true, "max_window_layers": 0, "max_position_embeddings": 5000});
    refused(with_config("random/qwen3-hf", on), &["sliding_window", "4096"]);
}

#[test]
fn mistral_has_a_window_unless_its_key_is_null() {
    assert_eq!(windows(load_path(fixture(MISTRAL))), [19, 19]);
    assert_eq!(windows(with_config(MISTRAL, json!({"sliding_window": null}))), [0, 0]);
    let ministral = json!({"layer_types": ["full_attention", "full_attention"]});
    refused(with_config(MISTRAL, ministral), &["layer_types"]);
}

/// transformers and llama.cpp both count in the stated original context, whatever the RoPE.
#[test]
fn ministrals_queries_grow_by_the_original_context_without_yarn_too() {
    let period = |model: Loaded| model.unwrap().spec.first_parts().0.temperature.unwrap().period;
    let path = fixture("families/mistral3-hf/config.json");
    let mut config: serde_json::Value = std::fs::read_to_string(path).unwrap().parse().unwrap();
    config["text_config"]["rope_parameters"] = json!({
        "rope_type": "default", "rope_theta": 1000.0,
        "original_max_position_embeddings": 64, "llama_4_scaling_beta": 0.5,
    });
    assert_eq!(period(with_config("families/mistral3-hf", config)), 64);
    let unscaled = with_key("families/mistral3.gguf", "mistral3.rope.scaling.type", "none");
    assert_eq!(period(unscaled), 64);
}

#[test]
fn a_family_that_clamps_silu_takes_no_other_activation() {
    for family in ["maple", "gpt-oss"] {
        let folder = format!("families/{family}-hf");
        let named = |name: &str| with_config(&folder, json!({"hidden_act": name}));
        assert_eq!(named("swish").unwrap().spec, load_fixture(&folder).spec);
        refused(named("gelu"), &["hidden_act", "gelu", "supported: silu, swish, swiglu)"]);
        let key = format!("{family}.hidden_activation");
        refused(with_key(&format!("families/{family}.gguf"), &key, "gelu"), &[&key, "gelu"]);
    }
}
