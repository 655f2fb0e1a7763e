//! Every architecture converts, and computes what transformers computed.

use std::fs;

use trefoil_convert::Target;
use trefoil_gguf::{Gguf, Tensor, TensorType};
use trefoil_load::{Source, float_decoder, untiled_layout};
use trefoil_model::{ModelSpec, Rope};

use crate::support::*;

fn assert_same_spec(found: &ModelSpec, expected: &ModelSpec, name: &str) {
    let mut found = found.clone();
    let Rope { frequencies, magnitude, base, .. } = &expected.ropes[0];
    assert_eq!((found.ropes[0].base, found.ropes[0].magnitude), (*base, *magnitude), "{name}");
    for (found, expected) in found.ropes[0].frequencies.iter().zip(frequencies) {
        assert!((found / expected - 1.0).abs() < 1e-6, "{name}: {found} and {expected}");
    }
    // GGUF has its own pairing for `llama`, and its own form of Llama 3's scaling.
    found.ropes[0] = expected.ropes[0].clone();
    assert_eq!(found, *expected, "{name}");
}

#[test]
fn every_random_model_converts_and_agrees() {
    let mut count = 0;
    for entry in fs::read_dir(fixture("random")).unwrap() {
        let file = entry.unwrap().file_name().into_string().unwrap();
        let Some(name) = file.strip_suffix("-hf").or(file.strip_suffix(".gguf")) else { continue };
        let source = source(&format!("random/{file}"));
        let ternary = name.starts_with("bitnet") || name == "llama-ternary";
        let converted = convert(&source, if ternary { Target::I2s } else { Target::F16 });
        let before = load(&source);
        let after = converted.load();
        assert_same_spec(&after.spec, &before.spec, &file);
        let facts = |text: trefoil_load::Text| {
            let ids = text.tokenizer.encode("It is a truth, 1813!\n").unwrap();
            (ids, text.bos, text.eos, text.add_bos, text.stop_tokens, text.template)
        };
        assert_eq!(facts(after.text), facts(before.text), "{file}");
        assert_agrees(converted.bytes, name);
        count += 1;
    }
    assert_eq!(count, 20);
}

#[test]
fn float_folders_give_the_tensors_of_their_gguf_files() {
    for name in ["llama", "qwen2", "yarn", "linear-rope"] {
        let found = convert(&source(&format!("random/{name}-hf")), Target::F16).gguf();
        let expected = Gguf::open(fixture(&format!("random/{name}.gguf"))).unwrap();
        assert_same_tensors(&found, &expected, name);
    }
}

#[test]
fn gemma_converts_to_the_tensors_that_llama_cpp_writes_and_keeps_its_spec() {
    let expected = Gguf::open(fixture("windowed/gemma3.gguf")).unwrap();
    for name in ["gemma3-hf", "gemma3-multimodal-hf", "gemma3.gguf", "gemma3-odd-hf"] {
        let source = source(&format!("windowed/{name}"));
        let converted = convert(&source, Target::F16);
        assert_same_spec(&converted.load().spec, &load(&source).spec, name);
        if name == "gemma3-odd-hf" {
            assert!(converted.notes[0].contains("query_pre_attn_scalar"));
        } else {
            assert_same_tensors(&converted.gguf(), &expected, name);
            assert!(!converted.notes.concat().contains("llama.cpp"));
        }
    }
}

#[test]
fn qwen35_converts_to_the_tensors_that_llama_cpp_writes() {
    let expected = load(&source("hybrid/qwen35-unfused.gguf"));
    let files = Gguf::open(fixture("hybrid/qwen35-unfused.gguf")).unwrap();
    for name in ["qwen35-hf", "qwen35.gguf", "qwen35-fused-qkv.gguf"] {
        let converted = convert(&source(&format!("hybrid/{name}")), Target::F16);
        assert!(converted.notes.concat().contains("multi-token prediction were left out"));
        assert_same_spec(&converted.load().spec, &expected.spec, name);
        for found in converted.gguf().tensors() {
            let expected = files.tensor(&found.name).unwrap();
            assert_eq!(found.shape, expected.shape, "{name}: {}", found.name);
            for (found, expected) in floats(found).into_iter().zip(floats(expected)) {
                // Two programs' `exp` may differ in the last places.
                assert!((found - expected).abs() <= 1e-6 * expected.abs(), "{name}");
            }
        }
    }
}

fn floats(tensor: &Tensor) -> Vec<f32> {
    let decode = untiled_layout(tensor.ty).and_then(float_decoder).unwrap();
    let mut values = vec![0.0; tensor.shape.iter().product()];
    decode(&tensor.data, 0, &mut values);
    values
}

#[test]
fn bonsai_2_moves_among_its_three_types_with_its_rotation() {
    let targets = [Target::Q2_0, Target::Pq2_0, Target::Ptq1_0];
    let file = |target: Target| format!("bonsai2/{}.gguf", target.name());
    for (from, to) in targets.into_iter().flat_map(|from| targets.map(|to| (from, to))) {
        let converted = convert(&source(&file(from)), to);
        assert_same_tensors(&converted.gguf(), &Gguf::open(fixture(&file(to))).unwrap(), &file(to));
        assert_eq!(converted.load().spec, load(&source(&file(to))).spec);
    }
}

#[test]
fn what_gguf_cannot_express_is_never_dropped_in_silence() {
    let mistral = convert(&source("windowed/mistral-hf"), Target::F16);
    assert_eq!(mistral.load().spec.context, 19);
    assert!(mistral.notes[0].contains("no sliding window"));

    let folder = edited_folder("windowed/gemma3-odd-hf", "config.json", |config| {
        config["rope_parameters"]["sliding_attention"] =
            serde_json::json!({"rope_type": "linear", "factor": 2});
    });
    let error = try_convert(&Source::Path(folder.path().into()), Target::F16).err().unwrap();
    assert!(error.to_string().contains("RoPE scaling in the sliding layers"), "{error}");
}

/// A file's context is at least YaRN's factor times the original one, and the window is 19.
#[test]
fn yarn_may_not_stretch_a_mistral_file_beyond_its_window() {
    let with_original = |context: u32| {
        let folder = edited_folder("windowed/mistral-hf", "config.json", |config| {
            config["rope_scaling"] = serde_json::json!({
                "rope_type": "yarn", "factor": 4, "original_max_position_embeddings": context
            });
        });
        try_convert(&Source::Path(folder.path().into()), Target::F16)
    };
    assert_eq!(with_original(4).unwrap().load().spec.context, 19);
    let error = with_original(5).err().unwrap();
    assert!(error.to_string().contains("a sliding window within"), "{error}");
}

#[test]
fn an_lfm2_moe_whose_layers_are_all_dense_becomes_an_lfm2() {
    let folder = edited_folder("families/lfm2-hf", "config.json", |config| {
        config.as_object_mut().unwrap().retain(|key, _| !key.starts_with("block_"));
        config["model_type"] = "lfm2_moe".into();
        for (key, size) in [
            ("num_dense_layers", 4),
            ("intermediate_size", 64),
            ("num_experts", 6),
            ("num_experts_per_tok", 2),
            ("moe_intermediate_size", 32),
        ] {
            config[key] = size.into();
        }
    });
    let converted = convert(&Source::Path(folder.path().into()), Target::F16);
    assert_same_spec(&converted.load().spec, &load(&source("families/lfm2.gguf")).spec, "lfm2");
}

#[test]
fn permuted_and_rounded_models_run_as_tl() {
    for name in ["llama-ternary", "bitnet-online", "bitnet-1bitllm"] {
        for target in [Target::Tl1, Target::Tl2] {
            assert_agrees(convert(&source(&format!("random/{name}-hf")), target).bytes, name);
        }
    }
}

#[test]
fn floats_are_quantized_to_within_a_step() {
    let source = source("random/llama-hf");
    let floats = convert(&source, Target::F16).gguf();
    let half = |bytes: &[u8]| half::f16::from_le_bytes([bytes[0], bytes[1]]).to_f32();
    for target in [Target::Q8_0, Target::Q4_0] {
        let gguf = convert(&source, target).gguf();
        for tensor in gguf.tensors().iter().filter(|tensor| tensor.shape.len() == 2) {
            let is_table = !tensor.name.starts_with("blk.");
            assert_eq!(tensor.ty, if is_table { TensorType::Q8_0 } else { target.tensor_type() });
            let blocks = tensor.data.chunks(tensor.ty.block().unwrap().1);
            for (block, exact) in blocks.zip(floats.tensor(&tensor.name).unwrap().data.chunks(64)) {
                for (i, exact) in exact.chunks(2).map(half).enumerate() {
                    let level = match tensor.ty {
                        TensorType::Q8_0 => block[2 + i] as i8,
                        _ => (block[2 + i % 16] >> (i / 16 * 4) & 15) as i8 - 8,
                    };
                    let error = f32::from(level) - exact / half(block);
                    assert!(error.abs() <= 1.01, "{}: {error} steps", tensor.name);
                }
            }
        }
    }
}
