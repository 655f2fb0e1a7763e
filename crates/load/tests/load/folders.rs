//! What else a good Hugging Face folder may hold.

use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};
use serde_json::json;
use trefoil_kernels::Layout;
use trefoil_load::{LoadOptions, SamplingDefaults, Source, load_text};
use trefoil_model::Role;

use crate::support::*;

const QWEN2: &str = "random/qwen2-hf";

#[test]
fn shards_are_borrowed_and_listed_in_order() {
    let model = load_fixture("random/llama-hf");
    let names: Vec<_> = model.files.iter().map(|(path, _)| path.file_name().unwrap()).collect();
    let shards = [1, 2].map(|part| format!("model-0000{part}-of-00002.safetensors"));
    assert_eq!(names, ["config.json", &shards[0], &shards[1]]);
    let head = model.weights.head().data().as_ptr();
    assert!(model.files.iter().any(|(_, bytes)| bytes.as_ptr_range().contains(&head)));
    assert_eq!(model.repacked_bytes, 0);
}

#[test]
fn masters_are_rounded_by_their_mean_magnitude() {
    for name in ["random/bitnet-online-hf", "random/bitnet-1bitllm-hf"] {
        let bytes = Folder::copy(name).read("model.safetensors");
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let tensor = file.tensor("model.layers.1.mlp.gate_proj.weight").unwrap();
        let master = |&bytes: &[u8; 2]| match tensor.dtype() {
            Dtype::BF16 => bf16::from_le_bytes(bytes).to_f64(),
            _ => f16::from_le_bytes(bytes).to_f64(),
        };
        let masters: Vec<_> = tensor.data().as_chunks().0.iter().map(master).collect();
        let scale = masters.iter().map(|x| x.abs()).sum::<f64>() / masters.len() as f64;
        let round = |x: &f64| ((x / scale).round_ties_even().clamp(-1.0, 1.0) * scale) as f32;

        let weights = load_fixture(name).weights;
        assert_eq!(weights.layers[1][Role::Gate].weight.layout(), Layout::I2s);
        let expected: Vec<_> = masters.iter().map(round).collect();
        assert!(expand(&weights.layers[1][Role::Gate].weight) == expected, "{name}");
        assert_ne!(weights.head().layout(), Layout::I2s);
    }
}

#[test]
fn ties_round_to_zero_and_the_scale_has_a_floor() {
    let folder = Folder::copy("random/bitnet-online-hf").tensors(|tensors| {
        let pattern = [0.5, -0.5, 1.5, -1.5].map(|x| bf16::from_f32(x).to_le_bytes()).concat();
        entry(tensors, "model.layers.0.mlp.up_proj.weight").3 = pattern.repeat(128 * 128 / 4);
        entry(tensors, "model.layers.0.mlp.down_proj.weight").3.fill(0);
    });
    let layer = &folder.load().unwrap().weights.layers[0];
    assert_eq!(expand(&layer[Role::Up].weight)[..4], [0.0, 0.0, 1.0, -1.0]);
    assert_eq!(layer[Role::Down].weight.scale(), 1e-5);
}

#[test]
fn keys_that_transformers_ignores_for_the_family_are_accepted() {
    let keys = json!({
        "sliding_window": 32, "use_sliding_window": false, "max_window_layers": 1,
        "layer_types": ["full_attention", "full_attention"], "partial_rotary_factor": 1.0,
        "num_local_experts": 8, "final_logit_softcapping": 30, "mlp_bias": true, "pad_token_id": -1,
        "unsloth_fixed": true, "auto_map": {"AutoConfig": "configuration.Config"},
    });
    assert_eq!(with_config(QWEN2, keys).unwrap().spec, load_fixture(QWEN2).spec);
}

#[test]
fn a_config_may_come_from_a_windows_editor() {
    let folder = Folder::copy(QWEN2);
    let text = String::from_utf8(folder.read("config.json")).unwrap().replace('\n', "\r\n");
    let utf16 =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(folder.write("config.json", utf16).load().unwrap().spec, load_fixture(QWEN2).spec);
}

#[test]
fn generation_config_gives_sampling_and_stop_tokens() {
    let keys = json!({
        "eos_token_id": [9, 1], "temperature": 0.6, "top_k": 20, "top_p": 0.95,
        "repetition_penalty": 1.05,
    });
    let folder = Folder::copy(QWEN2).set("generation_config.json", keys);
    let model = folder.load().unwrap();
    assert_eq!((model.text.eos, model.text.stop_tokens), (Some(1), vec![1, 2, 9]));
    let expected = SamplingDefaults {
        temperature: Some(0.6),
        top_k: Some(20),
        top_p: Some(0.95),
        min_p: None,
        repeat_penalty: Some(1.05),
    };
    assert_eq!(model.sampling, expected);
    let greedy = folder.set("generation_config.json", json!({"do_sample": false}));
    assert_eq!(greedy.load().unwrap().sampling.temperature, Some(0.0));
}

#[test]
fn templates_and_tokens_are_found_in_each_form() {
    let keys = json!({
        "chat_template": [{"name": "tools", "template": "T"}, {"name": "default", "template": "D"}],
        "eos_token": {"content": "<|eot_id|>"},
        "add_bos_token": false,
    });
    let text = |folder: &Folder| {
        load_text(&Source::Path(folder.0.path().into()), &LoadOptions::default()).unwrap()
    };
    let folder = Folder::copy(QWEN2).remove("model.safetensors").set("tokenizer_config.json", keys);
    let found = text(&folder);
    assert_eq!((found.template.as_deref(), found.eos, found.add_bos), (Some("D"), Some(2), false));
    assert_eq!(text(&folder.write("chat_template.jinja", "J")).template.as_deref(), Some("J"));
}

#[test]
fn tied_weights_may_be_saved_as_the_head_alone() {
    const TIED: &str = "random/qwen2-hf";
    let renamed = Folder::copy(TIED)
        .tensors(|all| entry(all, "model.embed_tokens.weight").0 = "lm_head.weight".to_owned());
    let weights = renamed.load().unwrap().weights;
    assert!(weights.own_head.is_none());
    assert_eq!(expand(&weights.embedding), expand(&load_fixture(TIED).weights.embedding));
    let untied = renamed.set("config.json", json!({"tie_word_embeddings": false}));
    refused(untied.load(), &["model.embed_tokens.weight", "missing"]);
}
