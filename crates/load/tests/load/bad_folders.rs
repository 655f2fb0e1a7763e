//! Folders that hold no model that we can run.

use safetensors::Dtype;
use serde_json::json;

use crate::support::*;

const QWEN2: &str = "random/qwen2-hf";
const PACKED: &str = "random/llama-ternary-hf";
const WEIGHTS: &str = "model.safetensors";

#[test]
fn an_incomplete_folder_says_what_it_lacks() {
    refused(Folder::empty().load(), &["holds no model"]);
    refused(Folder::empty().write("adapter_config.json", "{}").load(), &["LoRA"]);
    let without = |file| Folder::copy(QWEN2).remove(file);
    refused(without(WEIGHTS).write("pytorch_model.bin", "PK").load(), &["pickles", "safetensors"]);
    refused(without("config.json").load(), &["config.json", "no such file"]);
    refused(without("tokenizer.json").load(), &["no tokenizer", "--tokenizer"]);
    let sentencepiece = without("tokenizer.json").write("tokenizer.model", "\n");
    refused(sentencepiece.load(), &["tokenizer.model", "--tokenizer"]);
    for file in ["model-00002-of-00002.safetensors", "model.safetensors.index.json"] {
        refused(Folder::copy("random/llama-hf").remove(file).load(), &[file]);
    }
}

#[test]
fn a_failed_download_of_any_file_is_called_by_its_name() {
    let mut folder = Folder::copy(QWEN2);
    for file in [WEIGHTS, "config.json", "tokenizer.json"] {
        let whole = folder.read(file);
        let cuts = (1..400).chain([whole.trim_ascii_end().len() - 1]);
        for len in cuts {
            folder = folder.write(file, &whole[..len]);
            refused(folder.load(), &[file, "truncated", &format!(" {len} were found")]);
        }
        let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n";
        for (contents, kind) in [(pointer, "git lfs pull"), ("<!doctype html>", "a web page")] {
            folder = folder.write(file, contents);
            refused(folder.load(), &[file, kind]);
        }
        folder = folder.write(file, whole);
    }
    refused(folder.write(WEIGHTS, "").load(), &[WEIGHTS, "is empty"]);
}

#[test]
fn a_folder_has_the_limit_on_tensors_too() {
    let empty = |n| (format!("t{n}"), Dtype::F32, vec![0], Vec::new());
    let folder = Folder::copy(QWEN2).tensors(|tensors| *tensors = (0..65_537).map(empty).collect());
    refused(folder.load(), &["65537 tensors", "limit of 65536"]);
}

#[test]
fn damaged_files_are_named() {
    let with = |file, contents: &[u8]| Folder::copy(QWEN2).write(file, contents).load();
    let whole = Folder::copy(QWEN2).read(WEIGHTS);
    let too_long = [&(9u64 << 20).to_le_bytes(), &whole[8..]].concat();
    refused(with(WEIGHTS, &too_long), &[WEIGHTS, "claims 9437184 bytes", "over the limit"]);
    refused(with(WEIGHTS, &[0xfd; 64]), &[WEIGHTS, "over the limit"]);
    let header = br#"{"x":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,4]}}"#;
    let file = [&(header.len() as u64).to_le_bytes()[..], header, &[0; 4]].concat();
    refused(with(WEIGHTS, &file), &[WEIGHTS, "overflow"]);
    refused(with("config.json", b"{\"a\": }"), &["config.json", "JSON", "line 1"]);
    refused(with("tokenizer.json", b"[]"), &["tokenizer.json"]);
}

#[test]
fn shards_stay_inside_the_folder_and_do_not_repeat() {
    const INDEX: &str = "model.safetensors.index.json";
    let folder = Folder::copy("random/llama-hf");
    let folder = folder.set(INDEX, json!({"weight_map": {"a": "../b.safetensors"}}));
    refused(folder.load(), &[INDEX, "../b.safetensors", "same folder"]);
    let shard = folder.read("model-00001-of-00002.safetensors");
    let folder = folder.write("a", &shard).write("b", &shard);
    refused(folder.set(INDEX, json!({"weight_map": {"x": "a", "y": "b"}})).load(), &["two of"]);
}

#[test]
fn a_config_that_we_cannot_follow_names_its_key() {
    for (keys, words) in [
        (json!({"model_type": "mamba"}), &["mamba", "qwen3"][..]),
        (json!({"architectures": ["Qwen2Model"]}), &["architectures", "Qwen2Model"]),
        (json!({"hidden_act": "mish"}), &["hidden_act", "mish"]),
        (json!({"num_attention_heads": 0}), &["num_attention_heads", "is 0"]),
        (json!({"num_hidden_layers": 8192}), &["num_hidden_layers", "after 2 layers"]),
        (json!({"num_hidden_layers": 16_777_216}), &["num_hidden_layers", "limit of 8192"]),
        (json!({"head_dim": 16_777_216}), &["head_dim", "4096"]),
        (json!({"vocab_size": u64::MAX}), &["vocab_size"]),
        (json!({"intermediate_size": 97}), &["intermediate_size is 97", "96 rows"]),
        (json!({"rms_norm_eps": -1}), &["rms_norm_eps", "-1"]),
        (json!({"tie_word_embeddings": false}), &["lm_head.weight", "missing"]),
        (json!({"model_type": "llama", "attention_bias": true}), &["o_proj.bias", "missing"]),
        (json!({"model_type": "llama", "mlp_bias": true}), &["gate_proj.bias", "missing"]),
        (json!({"model_type": "llama"}), &["k_proj.bias", "5 more"]),
        (json!({"use_sliding_window": true, "sliding_window": 8}), &["sliding_window", "8"]),
        (json!({"layer_types": ["sliding_attention"]}), &["layer_types"]),
        (json!({"partial_rotary_factor": 0.5}), &["partial_rotary_factor", "0.5"]),
        (json!({"rope_traditional": true}), &["rope_traditional"]),
        (json!({"attention_chunk_size": 8}), &["attention_chunk_size"]),
        (json!({"is_causal": false}), &["is_causal", "false"]),
        (json!({"per_layer_config": {"1": {"head_dim": 8}}}), &["per_layer_config"]),
        (json!({"quantization": {"bits": 4}}), &["quantization"]),
        (json!({"weight_bits": 4}), &["weight_bits", "4"]),
        (json!({"quantization_config": {"quant_method": "gptq"}}), &["quant_method", "gptq"]),
        (json!({"quantization_config": {"quant_method": "bitnet"}}), &["q_proj.weight", "BF16"]),
        (
            json!({"quantization_config": {"quant_method": "bitnet", "use_rms_norm": true}}),
            &["quantization_config.use_rms_norm"],
        ),
        (json!({"eos_token_id": [1, 307]}), &["eos_token_id", "307", "300"]),
    ] {
        refused(with_config(QWEN2, keys), words);
    }
    refused(with_config(PACKED, json!({"quantization_config": null})), &["q_proj.weight", "U8"]);
    let with = |file, keys| Folder::copy(QWEN2).set(file, keys).load();
    refused(with("tokenizer_config.json", json!({"eos_token": "<x>"})), &["eos_token", "<x>"]);
    refused(with("generation_config.json", json!({"top_p": 2})), &["generation_config", "top_p"]);
}

#[test]
fn damaged_ternary_weights_are_named() {
    const UP: &str = "model.layers.1.mlp.up_proj.weight";
    let with = |model, name: &str, bytes: &[u8]| {
        let damage = |all: &mut Vec<_>| entry(all, name).3[..bytes.len()].copy_from_slice(bytes);
        Folder::copy(model).tensors(damage).load()
    };
    let scale = format!("{UP}_scale");
    let nan = half::bf16::NAN.to_le_bytes();
    refused(with(PACKED, UP, &[0xd5]), &[UP, "code 3"]);
    refused(with(PACKED, &scale, &nan), &[&scale, "NaN"]);
    refused(with(PACKED, &scale, &[0, 0]), &[UP, "scale of inf"]);
    refused(with("random/bitnet-online-hf", UP, &nan), &[UP, "NaN"]);
}

#[test]
fn padding_cannot_multiply_a_files_size() {
    let keys = json!({"intermediate_size": 4});
    let folder = Folder::copy(PACKED).set("config.json", keys).tensors(|tensors| {
        for (module, shape) in [("gate", [1, 128]), ("up", [1, 128]), ("down", [32, 4])] {
            for name in [0, 1].map(|n| format!("model.layers.{n}.mlp.{module}_proj.weight")) {
                *entry(tensors, &name) = (name.clone(), Dtype::U8, shape.into(), vec![0x55; 128]);
            }
        }
    });
    refused(folder.load(), &["down_proj.weight", "only 4"]);
}
