//! The fixtures, unchanged.

use std::fs;

use trefoil_kernels::{Activation, Layout, RopePairing};
use trefoil_load::{Checkpoint, LoadOptions, Source, load, load_text};
use trefoil_model::{Attention, ModelSpec, Role};

use crate::support::{expand, fixture, load_fixture, load_path, outside, refused};

#[test]
fn every_model_loads() {
    let mut found = 0;
    for entry in
        ["tiny", "random", "windowed"].iter().flat_map(|name| fs::read_dir(fixture(name)).unwrap())
    {
        let path = entry.unwrap().path();
        if !path.is_dir() && path.extension().is_none_or(|extension| extension != "gguf") {
            continue;
        }
        found += 1;
        let kernel_config = Some(path.with_extension("ini")).filter(|path| path.exists());
        let options = LoadOptions { kernel_config, tokenizer: None };
        let model = load(&Source::Path(path.clone()), &options).unwrap();
        assert_eq!(model.weights.layers.len(), model.spec.layers.len(), "{path:?}");
        assert_eq!(model.text.tokenizer.len(), model.vocabulary, "{path:?}");
        assert_eq!((model.text.bos, model.text.eos), (Some(0), Some(1)), "{path:?}");
        assert_eq!(model.text.stop_tokens, [1, 2], "{path:?}");
        assert!(model.text.add_bos, "{path:?}");
        if options.kernel_config.is_some() {
            let scale = |model: &Checkpoint| model.weights.layers[3][Role::Down].weight.scale();
            assert_eq!(scale(&model), scale(&load_fixture("tiny/silu-i2_s.gguf")), "{path:?}");
        }
    }
    assert!(found >= 34);
}

#[test]
fn a_tiling_must_divide_the_shape() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["silu-tl1", "silu-tl2"] {
        let tilings = fs::read_to_string(fixture(&format!("tiny/{name}.ini"))).unwrap();
        let wrong = folder.path().join("wrong.ini");
        fs::write(&wrong, tilings.replace("bm = 128", "bm = 192")).unwrap();
        let options = LoadOptions { kernel_config: Some(wrong), tokenizer: None };
        let source = Source::Path(fixture(&format!("tiny/{name}.gguf")));
        let error = load(&source, &options).err().unwrap().to_string();
        assert!(error.contains("blk.0.") && error.contains("with BM 192"), "{error}");
    }
}

#[test]
fn the_tiny_model_is_as_documented() {
    let model = load_fixture("tiny/relu2-i2_s.gguf");
    let (&Attention { heads, kv_heads, head_size, .. }, ffn) = model.spec.first_parts();
    assert_eq!([model.spec.layers.len(), model.spec.width, ffn.width], [4, 256, 768]);
    assert_eq!([heads, kv_heads, head_size], [4, 2, 64]);
    assert_eq!((model.spec.context, model.spec.norm_epsilon), (512, 1e-5));
    assert_eq!(model.weights.head().data().as_ptr(), model.weights.embedding.data().as_ptr());

    let [(path, file)] = &model.files[..] else { panic!("one file was due") };
    assert_eq!(**file, fs::read(path).unwrap());
    for (_, weight) in model.weights.projections() {
        assert!(file.as_ptr_range().contains(&weight.data().as_ptr()));
    }
    assert_eq!(model.repacked_bytes, 0);

    let value = |key| model.metadata.iter().find(|entry| entry.0 == key).unwrap().1.to_string();
    assert_eq!(value("tokenizer.ggml.tokens"), "\"[string; 2048]\"");
    assert_eq!(value("bitnet-b1.58.block_count"), "4");
    let down = model.tensors.iter().find(|it| it.name == "blk.0.ffn_down.weight").unwrap();
    assert_eq!((&*down.type_name, &*down.shape), ("I2_S", &[768, 256][..]));
    assert_eq!((model.tensors.len(), down.bytes), (46, 768 * 256 / 4 + 32));
}

/// Orders a half-split matrix's rows for adjacent pairing, as llama.cpp's converter does.
fn interleave(values: &[f32], spec: &ModelSpec) -> Vec<f32> {
    let size = spec.first_parts().0.head_size;
    let rows: Vec<_> = values.chunks(spec.width).collect();
    let source = |row: usize| row / size * size + row % size / 2 + row % 2 * (size / 2);
    (0..rows.len()).flat_map(|row| rows[source(row)]).copied().collect()
}

fn assert_same_model(name: &str, gguf: &Checkpoint, folder: &Checkpoint) {
    let ours = &gguf.spec.ropes[0];
    let theirs = &folder.spec.ropes[0];
    let mut expected = folder.spec.clone();
    expected.ropes[0] = ours.clone();
    assert_eq!(gguf.spec, expected, "{name}");
    assert_eq!((ours.base, ours.magnitude), (theirs.base, theirs.magnitude), "{name}");
    // GGUF keeps Llama 3's divisors as f32.
    let close = |(a, b): (&f64, &f64)| (a / b - 1.0).abs() < 1e-6;
    assert!(ours.frequencies.iter().zip(&theirs.frequencies).all(close), "{name}");
    let permuted = gguf.spec.architecture == "llama";
    assert_eq!(ours.pairing == RopePairing::Adjacent, permuted, "{name}");
    assert_eq!(theirs.pairing, RopePairing::HalfSplit, "{name}");
    assert_eq!(
        gguf.text.template.as_ref().filter(|_| name == "llama"),
        folder.text.template.as_ref()
    );

    // F16 has no values between multiples of 2^-24, where BF16 has.
    let same = |a: Vec<f32>, b: Vec<f32>| {
        a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| (a - b).abs() <= 2f32.powi(-25))
    };
    let a = &gguf.weights;
    let b = &folder.weights;
    assert!(same(expand(&a.embedding), expand(&b.embedding)), "{name}");
    assert!(same(expand(a.head()), expand(b.head())), "{name}");
    assert_eq!(a.final_norm, b.final_norm, "{name}");
    for (a, b) in a.layers.iter().zip(&b.layers) {
        assert_eq!(a.norms, b.norms, "{name}");
        for ((role, a), b) in a.projections.iter().zip(b.projections.values()) {
            let mut expected = expand(&b.weight);
            if permuted && matches!(role, Role::Query | Role::Key) {
                expected = interleave(&expected, &gguf.spec);
            }
            assert!(same(expand(&a.weight), expected), "{name}, {role:?}");
            assert_eq!(a.bias, b.bias, "{name}");
        }
    }
}

#[test]
fn both_formats_give_the_same_model() {
    let random =
        "llama llama-odd bitnet-odd llama-ternary qwen2 qwen3 llama3-rope yarn linear-rope";
    for name in random.split(' ') {
        let gguf = load_fixture(&format!("random/{name}.gguf"));
        assert_same_model(name, &gguf, &load_fixture(&format!("random/{name}-hf")));
    }
    for folder in ["windowed/gemma3-hf", "windowed/gemma3-multimodal-hf"] {
        assert_same_model(folder, &load_fixture("windowed/gemma3.gguf"), &load_fixture(folder));
    }
    for name in ["relu2", "silu"] {
        let gguf = load_fixture(&format!("tiny/{name}-i2_s.gguf"));
        assert_same_model(name, &gguf, &load_fixture(&format!("tiny/{name}-hf")));
    }
}

#[test]
fn architectures_have_their_own_parts() {
    for (name, architecture, activation, parts) in [
        ("tiny/relu2-hf", "bitnet-b1.58", Activation::SquaredRelu, [true, false, false]),
        ("tiny/silu-i2_s.gguf", "bitnet", Activation::Silu, [true, false, false]),
        ("random/bitnet-1bitllm-hf", "bitnet", Activation::Silu, [true, false, false]),
        ("random/llama-ternary-hf", "llama", Activation::Silu, [false, false, false]),
        ("random/qwen2.gguf", "qwen2", Activation::Silu, [false, true, false]),
        ("random/qwen3.gguf", "qwen3", Activation::Silu, [false, false, true]),
    ] {
        let Checkpoint { spec, weights, .. } = load_fixture(name);
        let layer = &weights.layers[1];
        assert_eq!(
            (spec.architecture, spec.first_parts().1.activation),
            (architecture, activation)
        );
        let found = [
            layer.norm(Role::FfnSubNorm),
            layer[Role::Value].bias.as_deref(),
            layer.norm(Role::KeyNorm),
        ]
        .map(|part| part.is_some());
        assert_eq!(found, parts, "{name}");
    }
}

#[test]
fn block_types_keep_their_layouts() {
    for (name, layout) in
        [("tq1_0", Layout::Tq1_0), ("tq2_0", Layout::Tq2_0), ("q2_0", Layout::Q2_0)]
    {
        let model = load_fixture(&format!("tiny/silu-{name}.gguf"));
        let weight = &model.weights.layers[0][Role::Down].weight;
        assert_eq!((weight.layout(), weight.scale(), model.repacked_bytes), (layout, 1.0, 0));
    }
}

#[test]
fn straddling_rows_are_counted_as_repacked() {
    // In each of two layers: rows of 208 take two runs of 32 bytes, and rows of 424 take four.
    let layer = (208 + 104 + 104 + 208 + 424 + 424) * 64 + 208 * 128 + 7 * 32;
    assert_eq!(load_fixture("random/bitnet-odd.gguf").repacked_bytes, 2 * layer);
}

#[test]
fn public_vocabularies_tokenize_but_do_not_run() {
    let Some(shared) = outside("TREFOIL_SHARED") else { return };
    for (name, bos, add_bos) in [("gpt-2", 50256, false), ("llama-spm", 1, true)] {
        let path = shared.join(format!("tokenizers/ggml-vocab-{name}.gguf"));
        refused(load_path(&path), &["vocabulary but no weights"]);
        let text = load_text(&Source::Path(path.clone()), &LoadOptions::default()).unwrap();
        assert_eq!((text.bos, text.add_bos), (Some(bos), add_bos));
        let read = |extension| fs::read_to_string(path.with_extension(extension)).unwrap();
        let inputs = read("gguf.inp");
        let outputs = read("gguf.out");
        for (input, line) in inputs.split("\n__ggml_vocab_test__\n").zip(outputs.lines()) {
            let ids: Vec<u32> = line.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(text.tokenizer.encode(input).unwrap(), ids, "{name}: {input:?}");
        }
    }
}

#[test]
fn smollm2_loads_as_published() {
    let Some(folder) = outside("TREFOIL_SMOLLM2") else { return };
    let Checkpoint { spec, vocabulary, text, repacked_bytes, .. } = load_path(folder).unwrap();
    assert_eq!([spec.layers.len(), spec.width, vocabulary], [30, 576, 49152]);
    assert_eq!((text.eos, text.add_bos, repacked_bytes), (Some(2), false, 0));
    assert!(text.template.unwrap().contains("<|im_start|>"));
}
