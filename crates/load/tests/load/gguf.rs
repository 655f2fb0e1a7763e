//! What else a good GGUF file may hold.

use std::fs;

use trefoil_gguf::{Tensor, TensorType, Value};
use trefoil_load::{Checkpoint, LoadOptions, SamplingDefaults, load};
use trefoil_model::Role;

use crate::support::*;

const LLAMA: &str = "random/llama.gguf";

#[test]
fn harmless_keys_are_accepted() {
    let keys: [(&str, Value); 16] = [
        ("general.tags", vec!["chat"].into()),
        ("general.base_model.0.name", "base".into()),
        ("quantize.imatrix.entries_count", 224i32.into()),
        ("mradermacher.quantize_version", "2".into()),
        ("tokenizer.ggml.padding_token_id", u32::MAX.into()),
        ("tokenizer.chat_template.tool_use", "".into()),
        ("llama.rope.scaling.type", "linear".into()),
        ("llama.rope.scaling.factor", 1f32.into()),
        ("llama.rope.scaling.finetuned", true.into()),
        ("llama.expert_count", 0u32.into()),
        ("llama.attention.causal", true.into()),
        ("llama.rope.scaling.yarn_truncate", true.into()),
        // llama.cpp reads these only for other architectures.
        ("llama.attention.sliding_window", 16u32.into()),
        ("llama.logit_scale", 0.5f32.into()),
        ("llama.expert_feed_forward_length", 16u32.into()),
        ("llama.ssm.state_size", 16u32.into()),
    ];
    let model = edited(LLAMA, |draft| {
        for (key, value) in keys {
            draft.metadata.set(key, value);
        }
    });
    assert_eq!(model.unwrap().spec, load_fixture(LLAMA).spec);
}

#[test]
fn sampling_defaults_are_read() {
    assert_eq!(load_fixture(LLAMA).sampling, SamplingDefaults::default());
    let model = edited(LLAMA, |draft| {
        for (key, value) in
            [("temp", 0.7f32), ("top_p", 0.8), ("min_p", 0.1), ("penalty_repeat", 1.1)]
        {
            draft.metadata.set(format!("general.sampling.{key}"), value);
        }
        draft.metadata.set("general.sampling.top_k", 20i32);
    });
    let SamplingDefaults { temperature, top_k, top_p, min_p, repeat_penalty } =
        model.unwrap().sampling;
    assert_eq!([temperature, top_p, min_p, repeat_penalty], [0.7, 0.8, 0.1, 1.1].map(Some));
    assert_eq!(top_k, Some(20));
}

#[test]
fn a_scale_tensor_multiplies_its_matrix() {
    for name in ["tiny/silu-i2_s.gguf", "tiny/silu-tq2_0.gguf"] {
        let scaled =
            edited(name, |draft| draft.tensors.push(vector("blk.1.ffn_up.scale", &[0.25])));
        let scale = |model: Checkpoint| model.weights.layers[1][Role::Up].weight.scale();
        assert_eq!(scale(scaled.unwrap()), scale(load_fixture(name)) / 4.0);
    }
}

#[test]
fn negligible_gains_become_zero() {
    let gains = [1e-32f32, -1e-21, 1e-19].map(f32::to_le_bytes).concat();
    let model = edited(LLAMA, |draft| overwrite(draft, "output_norm.weight", 0, &gains));
    assert_eq!(model.unwrap().weights.final_norm.unwrap()[..3], [0.0, 0.0, 1e-19]);
}

#[test]
fn every_block_type_has_the_layout_of_its_name() {
    for ty in TensorType::ALL.into_iter().filter(|ty| ty.block().is_some()) {
        let zeros = vec![0; ty.byte_size(&[256, 2048]).unwrap()];
        let head = Tensor::new("output.weight", ty, [256, 2048], zeros);
        let model = edited("tiny/silu-i2_s.gguf", |draft| draft.tensors.push(head)).unwrap();
        assert_eq!(model.weights.head().layout().name(), ty.name().to_lowercase());
    }
}

#[test]
fn a_given_tokenizer_replaces_the_files() {
    let mut draft = draft(LLAMA);
    draft.metadata.remove("tokenizer.ggml.model");
    refused(load(&in_memory(&draft), &LoadOptions::default()), &["--tokenizer"]);
    let with = |path| {
        load(
            &in_memory(&draft),
            &LoadOptions { tokenizer: Some(fixture(path)), kernel_config: None },
        )
    };
    assert_eq!(with("random/llama-hf/tokenizer.json").unwrap().text.tokenizer.len(), 300);
    refused(with("tiny/relu2-hf"), &["2048 tokens", "300 rows"]);
}

#[test]
fn a_folder_with_one_gguf_model_will_do() {
    let bytes = fs::read(fixture(LLAMA)).unwrap();
    let folder = Folder::empty().write("a model.gguf", &bytes).write("config.json", "{}");
    assert_eq!(folder.load().unwrap().files[0].0, folder.0.path().join("a model.gguf"));
    let folder = folder.write("b.gguf", &bytes);
    refused(folder.load(), &["several", "(a model.gguf, b.gguf)"]);
    let many = (10..30).fold(folder, |folder, n| folder.write(&format!("c{n}.gguf"), ""));
    refused(many.load(), &["c15.gguf and 14 more"]);
}

#[test]
fn a_tl_file_without_its_tiling_asks_for_it() {
    for name in ["tiny/silu-tl1.gguf", "tiny/silu-tl2.gguf"] {
        refused(load_path(fixture(name)), &["256 x 256", "preset", "--kernel-config"]);
        let folder = Folder::empty().write("m.gguf", fs::read(fixture(name)).unwrap());
        let folder = folder.write("kernel_config.ini", "");
        refused(folder.load(), &["kernel_config.ini does not list", "--kernel-config"]);
    }
}

#[test]
fn a_given_kernel_configuration_must_be_one_even_if_it_is_not_needed() {
    for model in [LLAMA, "random/llama-hf"] {
        let with = |config| {
            let options = LoadOptions { kernel_config: Some(fixture(config)), tokenizer: None };
            load(&trefoil_load::Source::Path(fixture(model)), &options)
        };
        refused(with("absent.ini"), &["absent.ini", "no such file"]);
        refused(with("tiny/tokens.txt"), &["tokens.txt", "kernel configuration"]);
        let files = with("tiny/silu-tl1.ini").unwrap().files;
        assert_eq!(files.len(), load_fixture(model).files.len());
    }
}
