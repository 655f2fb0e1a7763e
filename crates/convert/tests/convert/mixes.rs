//! Q4_K_M, Q5_K_M and Q6_K give each tensor the type that `llama-quantize` does.

use std::collections::HashMap;
use std::fs;

use trefoil_convert::{ConvertError, Refusal, Target};
use trefoil_gguf::TensorType;
use trefoil_load::{Source, float_decoder, untiled_layout};

use crate::support::*;

fn is_float(ty: TensorType) -> bool {
    untiled_layout(ty).and_then(float_decoder).is_some()
}

fn eight_experts() -> Source {
    let mut model = draft("families/qwen3moe.gguf");
    model.metadata.set("qwen3moe.expert_count", 8u32);
    let has_experts = |name: &str| name.contains("_exps") || name.contains("ffn_gate_inp");
    for tensor in model.tensors.iter_mut().filter(|tensor| has_experts(&tensor.name)) {
        *tensor.shape.last_mut().unwrap() = 8;
        tensor.data = vec![0; tensor.ty.byte_size(&tensor.shape).unwrap()].into();
    }
    in_memory(&model)
}

#[test]
fn the_types_are_those_that_llama_quantize_chose() {
    let recorded = include_str!("../llama-quantize-types.txt");
    for line in recorded.lines().filter(|line| !line.starts_with('#')) {
        let words: Vec<_> = line.split(' ').collect();
        let [model, target, file_type, usual, others @ ..] = &words[..] else { panic!("{line}") };
        let mut others: HashMap<_, _> = others.iter().flat_map(|it| it.split_once('=')).collect();
        let source = match model.parse() {
            Ok(layers) => wide_llama(layers, 256, |_| 0.0),
            Err(_) if *model == "eight-experts" => eight_experts(),
            Err(_) => source(model),
        };
        let gguf = convert(&source, Target::from_name(target).unwrap()).gguf();
        let found: u32 = gguf.metadata().require("general.file_type").unwrap();
        assert_eq!(found.to_string(), *file_type);
        for tensor in gguf.tensors() {
            let found = if is_float(tensor.ty) { "float" } else { tensor.ty.name() };
            let is_vector = tensor.shape[1..].iter().all(|&len| len == 1);
            let usual = if is_vector { "float" } else { usual };
            let expected = others.remove(tensor.name.trim_end_matches(".weight")).unwrap_or(usual);
            assert_eq!(found, expected, "{model} {target}: {}", tensor.name);
        }
        assert!(others.is_empty(), "{model} {target} lacks {others:?}");
    }
}

#[test]
fn rows_that_no_block_divides_become_f16() {
    let odd = source("random/llama-odd-hf");
    let floats = convert(&odd, Target::F16).gguf();
    for target in MIXES {
        let gguf = convert(&odd, target).gguf();
        for name in ["token_embd.weight", "blk.0.attn_q.weight"] {
            assert_eq!(gguf.tensor(name), floats.tensor(name));
        }
    }
}

/// Comparing with F16 shows that rows, columns and experts are in the same order.
#[test]
fn every_float_family_converts_and_loads_and_every_other_is_refused() {
    let mut outcomes = [0; 3];
    for folder in ["random", "windowed", "hybrid", "families", "retrieval"] {
        for entry in fs::read_dir(fixture(folder)).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_name().unwrap().to_str().unwrap().to_owned();
            if !name.ends_with("-hf") {
                continue;
            }
            let source = Source::Path(path);
            let converted = match try_convert(&source, Target::Q4KM) {
                Ok(converted) => converted,
                Err(ConvertError::Refused { why: Refusal::Ternary, .. }) => {
                    assert!(name.contains("bitnet") || name.contains("ternary"), "{name}");
                    outcomes[1] += 1;
                    continue;
                }
                Err(error) => {
                    assert!(error.to_string().contains("already quantized, as MXFP4"), "{error}");
                    outcomes[2] += 1;
                    continue;
                }
            };
            let floats = convert(&source, Target::F16);
            assert_eq!(converted.load().spec, floats.load().spec, "{name}");
            let floats = floats.gguf();
            for tensor in converted.gguf().tensors().iter().filter(|it| !is_float(it.ty)) {
                let exact = decoded(floats.tensor(&tensor.name).unwrap());
                let error = squared_error(&decoded(tensor), &exact) / energy(&exact);
                // Sixteen levels across a bell leave about 0.005.
                assert!(error < 0.01, "{name}: {} has {error}", tensor.name);
            }
            outcomes[0] += 1;
        }
    }
    assert_eq!(outcomes, [34, 6, 1]);
}

#[test]
fn a_mix_is_copied_to_itself_and_becomes_no_other() {
    let once = convert(&wide_llama(2, 288, |at| (at % 37) as f32), Target::Q4KM);
    assert!(convert(&once.source(), Target::Q4KM).bytes == once.bytes);
    let error = try_convert(&once.source(), Target::Q5KM).err().unwrap();
    assert!(error.to_string().contains("already quantized, as Q4_K"), "{error}");
}
