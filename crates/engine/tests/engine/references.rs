//! Agreement with other engines. `fixtures/README.md` says how their logits were recorded.

use trefoil::{Model, measure};
use trefoil_convert::{Conversion, Target};
use trefoil_load::Source;

use crate::support::*;

/// The lowest and the mean cosine between each position's logits and the recorded ones.
pub(crate) fn cosines(model: &Model, folder: &str, reference: &str) -> (f64, f64) {
    let mut ids = read_ids(&format!("{}/tokens.txt", folder.replace("bonsai2", "tiny")));
    ids.truncate(model.info().context);
    let bytes = std::fs::read(fixture(&format!("{folder}/{reference}.f32"))).unwrap();
    let recorded: Vec<_> = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    let ours = logits(model, &ids);
    assert_eq!(ours.len(), recorded.len());
    let dot = |a: &[f32], b: &[f32]| {
        a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>()
    };
    // A cosine is blind to a factor on all the logits.
    let scale = (dot(&ours, &ours) / dot(&recorded, &recorded)).sqrt();
    assert!((scale - 1.0).abs() < 0.005, "the logits are {scale} times those of {reference}");
    let rows = ours.chunks(ours.len() / ids.len()).zip(recorded.chunks(ours.len() / ids.len()));
    let all: Vec<_> = rows.map(|(a, b)| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()).collect();
    (all.iter().copied().fold(1.0, f64::min), all.iter().sum::<f64>() / all.len() as f64)
}

pub(crate) fn assert_agrees(folder: &str, file: &str, reference: &str, limits: (f64, f64)) {
    let model = load(&format!("{folder}/{file}"), |options| {
        options.kernel_config = Some(fixture(&format!("{folder}/{file}")).with_extension("ini"))
            .filter(|ini| ini.exists());
    });
    let (lowest, mean) = cosines(&model, folder, reference);
    println!("{file} against {reference}: lowest cosine {lowest:.6}, mean {mean:.6}");
    assert!(lowest >= limits.0 && mean >= limits.1, "{file} against {reference}: {lowest}, {mean}");
}

/// For engines that round activations to int8, which makes them differ at near-ties.
pub(crate) const QUANTIZED: (f64, f64) = (0.998, 0.9998);
/// For float weights, where only the f16 cache and the order of sums differ.
pub(crate) const FLOAT: (f64, f64) = (0.9999, 0.99999);

#[test]
fn the_squared_relu_model_agrees_with_transformers_and_bitnet_cpp() {
    for file in ["relu2-i2_s.gguf", "relu2-hf"] {
        for reference in ["relu2.transformers", "relu2.bitnet-cpp"] {
            assert_agrees("tiny", file, reference, QUANTIZED);
        }
    }
}

#[test]
fn the_silu_model_agrees_with_three_engines_in_every_format() {
    for format in
        ["hf", "i2_s.gguf", "tq1_0.gguf", "tq2_0.gguf", "q2_0.gguf", "tl1.gguf", "tl2.gguf"]
    {
        for reference in ["silu.transformers", "silu.bitnet-cpp", "silu.llama-cpp"] {
            assert_agrees("tiny", &format!("silu-{format}"), reference, QUANTIZED);
        }
    }
}

#[test]
fn float_architectures_agree_with_transformers_from_either_format() {
    for name in ["llama", "llama-odd", "qwen2", "qwen3", "llama3-rope", "yarn", "linear-rope"] {
        for file in [format!("{name}.gguf"), format!("{name}-hf")] {
            assert_agrees("random", &file, &format!("{name}.transformers"), FLOAT);
        }
    }
}

#[test]
fn models_with_windows_agree_with_transformers() {
    for (file, name) in [
        ("gemma3.gguf", "gemma3"),
        ("gemma3-hf", "gemma3"),
        ("gemma3-multimodal-hf", "gemma3"),
        ("gemma3-odd-hf", "gemma3-odd"),
        ("mistral-hf", "mistral"),
    ] {
        assert_agrees("windowed", file, &format!("{name}.transformers"), FLOAT);
    }
}

#[test]
fn qwen35_agrees_with_transformers_from_a_folder_and_from_each_form_of_gguf() {
    for file in ["qwen35-hf", "qwen35.gguf", "qwen35-fused-qkv.gguf", "qwen35-unfused.gguf"] {
        assert_agrees("hybrid", file, "qwen35.transformers", FLOAT);
    }
}

#[test]
fn bonsai_2_agrees_with_llama_cpp_and_its_three_types_with_each_other() {
    let ids = read_ids("tiny/tokens.txt");
    let expected = logits(&load(BONSAI, |_| {}), &ids);
    for file in ["q2_0.gguf", "pq2_0.gguf", "ptq1_0.gguf"] {
        assert_agrees("bonsai2", file, "llama-cpp", (0.995, 0.999));
        let found = logits(&load(&format!("bonsai2/{file}"), |_| {}), &ids);
        assert!(bits(&found) == bits(&expected), "{file}");
    }
}

/// Rounding to int8 would hide a mistake as large as a wrong RoPE base.
#[test]
fn bonsai_2_in_floats_agrees_closely() {
    let source = Source::Path(fixture(BONSAI));
    let mut file = Vec::new();
    let conversion = Conversion::new(&source, &Default::default(), Target::F16).unwrap();
    conversion.write(&mut file, |_| {}).unwrap();
    let model = options(|_| {}).load_bytes("f16", file).unwrap();
    let (lowest, mean) = cosines(&model, "bonsai2", "llama-cpp");
    println!("f16: lowest cosine {lowest:.6}, mean {mean:.6}");
    assert!(lowest >= FLOAT.0 && mean >= FLOAT.1, "{lowest}, {mean}");
}

#[test]
fn ternary_checkpoints_agree_with_transformers() {
    for name in ["bitnet-odd", "llama-ternary", "bitnet-online", "bitnet-1bitllm"] {
        assert_agrees("random", &format!("{name}-hf"), &format!("{name}.transformers"), QUANTIZED);
    }
    for name in ["bitnet-odd", "llama-ternary"] {
        assert_agrees(
            "random",
            &format!("{name}.gguf"),
            &format!("{name}.transformers"),
            QUANTIZED,
        );
    }
}

#[test]
fn perplexity_is_within_half_a_percent_of_the_recorded_figures() {
    for (file, recorded) in
        [(TINY, 35.48), ("tiny/relu2-hf", 35.48), ("tiny/silu-i2_s.gguf", 36.20)]
    {
        let found =
            measure::perplexity(&load(file, |_| {}), &heldout(), 512, |_| {}).unwrap().value;
        println!("{file}: perplexity {found:.3}");
        assert!((found / recorded - 1.0).abs() < 0.005, "{file}: {found}");
    }
}
