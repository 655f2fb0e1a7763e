//! Valid GGUF files that hold no model that we can run.

use trefoil_gguf::{Tensor, TensorType, Value};
use trefoil_load::{LoadOptions, Source, load, load_text};

use crate::support::*;

const LLAMA: &str = "random/llama.gguf";
const TERNARY: &str = "random/llama-ternary.gguf";

#[test]
fn a_missing_empty_or_cut_file_is_named() {
    refused(load_path(fixture("absent.gguf")), &["absent.gguf", "no such file"]);
    let folder = Folder::empty().write("empty.gguf", "");
    refused(folder.load(), &["empty.gguf", "is empty"]);
    let bytes = draft(LLAMA).to_bytes().unwrap().slice(..100_000);
    let source = Source::Bytes { name: "cut.gguf".into(), bytes };
    refused(load(&source, &LoadOptions::default()), &["cut.gguf", "truncated", "100000"]);
}

#[test]
fn a_vocabulary_only_tokenizes() {
    let mut draft = draft(LLAMA);
    draft.tensors.clear();
    draft.metadata.set("general.architecture", "gpt2");
    let source = in_memory(&draft);
    let options = LoadOptions::default();
    refused(load(&source, &options), &["edited.gguf", "vocabulary but no weights"]);
    assert_eq!(load_text(&source, &options).unwrap().tokenizer.len(), 300);
}

#[test]
fn other_kinds_of_model_are_named() {
    refused(with_key(LLAMA, "general.type", "adapter"), &["LoRA"]);
    refused(with_key(LLAMA, "adapter.type", "lora"), &["LoRA"]);
    refused(
        with_key(LLAMA, "general.architecture", "mamba2"),
        &["mamba2", "bitnet-b1.58", "qwen35,"],
    );
    refused(with_key(LLAMA, "general.architecture", "\x1b[2J\n"), &["\\u{1b}[2J\\n"]);
    refused(with_key(LLAMA, "llama.hidden_activation", "mish"), &["mish", "relu2"]);
}

#[test]
fn impossible_sizes_name_their_keys_and_values() {
    for (key, value, words) in [
        ("attention.head_count", 0u32, &["is 0"][..]),
        ("attention.head_count_kv", 0, &["is 0"]),
        ("block_count", 0, &["is 0"]),
        ("attention.head_count_kv", 3, &["llama.attention.head_count is 4", "3"]),
        ("attention.head_count_kv", 4, &["blk.0.attn_k.weight", "32 rows", "is 64"]),
        ("attention.key_length", 15, &["15", "even"]),
        ("attention.value_length", 32, &["32", "16"]),
        ("rope.dimension_count", 8, &["8", "16"]),
        ("embedding_length", 128, &["token_embd.weight", "64 columns", "is 128"]),
        ("feed_forward_length", 161, &["blk.0.ffn_gate.weight", "160 rows", "is 161"]),
        ("vocab_size", 301, &["300 rows", "is 301"]),
        ("block_count", 3, &["is 3", "after 2 layers"]),
        ("block_count", 1, &["is 1", "blk.1."]),
    ] {
        let key = format!("llama.{key}");
        refused(with_key(LLAMA, &key, value), &[words, &[&key]].concat());
    }
    let without = edited(LLAMA, |draft| _ = draft.metadata.remove("llama.context_length"));
    refused(without, &["llama.context_length", "missing"]);
}

/// A panic, an overflow or an allocation of such a size would end the test.
#[test]
fn no_value_of_any_key_does_harm() {
    let extremes: [Value; 10] = [
        0u32.into(),
        (1u32 << 24).into(),
        u64::MAX.into(),
        i64::MIN.into(),
        f32::INFINITY.into(),
        f64::MAX.into(),
        f64::MIN_POSITIVE.into(),
        "text".into(),
        vec![u32::MAX; 3].into(),
        Vec::<String>::new().into(),
    ];
    for name in ["random/yarn.gguf", "random/bitnet-odd.gguf"] {
        for (key, _) in draft(name).metadata.iter() {
            for value in &extremes {
                match with_key(name, key, value.clone()) {
                    Ok(model) => {
                        assert!(model.spec.ropes[0].frequencies.iter().all(|x| x.is_finite()));
                        assert!(model.spec.norm_epsilon.is_normal(), "{key} = {value}");
                    }
                    failed => refused(failed, &["edited.gguf"]),
                }
            }
        }
    }
}

#[test]
fn keys_that_change_the_output_stop_the_load() {
    let keys: [(&str, Value); 8] = [
        ("prism.not_invented_yet", 128u32.into()),
        ("llama.attention.causal", false.into()),
        ("llama.expert_count", 8u32.into()),
        ("llama.rope.scaling.alpha", 0.5f32.into()),
        ("llama.pooling_type", 1u32.into()),
        ("llama.rope.scaling.attn_factor", 1.2f32.into()),
        ("llama.not_invented_yet", 0u32.into()),
        ("tokenizer.ggml.normalizer.lowercase", true.into()),
    ];
    for (key, value) in keys {
        refused(with_key(LLAMA, key, value.clone()), &[key, &value.to_string()]);
    }
}

#[test]
fn surplus_and_missing_tensors_are_named() {
    for name in ["blk.0.attn_q_norm_in.weight", "blk.1.attn_sub_norm.weight", "output.bias"] {
        refused(edited(LLAMA, |draft| draft.tensors.push(vector(name, &[1.0; 64]))), &[name]);
    }
    for (model, name) in [
        (LLAMA, "blk.1.ffn_up.weight"),
        ("random/qwen2.gguf", "blk.0.attn_k.bias"),
        ("random/qwen3.gguf", "blk.0.attn_q_norm.weight"),
        ("random/bitnet-odd.gguf", "blk.1.ffn_sub_norm.weight"),
    ] {
        refused(edited(model, |draft| _ = draft.remove_tensor(name)), &[name, "missing"]);
    }
}

#[test]
fn a_norm_must_be_a_float_vector_of_the_width() {
    const NORM: &str = "output_norm.weight";
    let replaced = |tensor| edited(LLAMA, |draft| *draft.tensor_mut(NORM).unwrap() = tensor);
    refused(replaced(vector(NORM, &[1.0; 63])), &[NORM, "63", "llama.embedding_length is 64"]);
    refused(replaced(Tensor::new(NORM, TensorType::Q8_0, [64], vec![0; 68])), &[NORM, "Q8_0"]);
    refused(replaced(Tensor::new(NORM, TensorType::F16, [32, 2], vec![0; 128])), &["2 dimensions"]);
}

#[test]
fn values_that_are_not_finite_are_named() {
    for value in [f32::NAN, f32::NEG_INFINITY] {
        for (model, name, at) in [
            (TERNARY, "blk.1.attn_q.weight", 128 * 128 / 4),
            (TERNARY, "blk.0.ffn_norm.weight", 20),
            ("random/qwen2.gguf", "blk.0.attn_v.bias", 0),
        ] {
            let damaged = edited(model, |draft| overwrite(draft, name, at, &value.to_le_bytes()));
            refused(damaged, &[name, &value.to_string()]);
        }
        let scale = vector("blk.0.attn_k.scale", &[value]);
        refused(edited(TERNARY, |draft| draft.tensors.push(scale)), &["blk.0.attn_k.scale"]);
    }
}

#[test]
fn code_3_is_refused_in_place_and_when_realigned() {
    const NAME: &str = "blk.1.ffn_down.weight";
    for model in [TERNARY, "random/bitnet-odd.gguf"] {
        refused(edited(model, |draft| overwrite(draft, NAME, 777, &[0x5d])), &[NAME, "code 3"]);
    }
}

#[test]
fn a_block_scale_that_is_not_finite_is_named() {
    const NAME: &str = "blk.2.attn_v.weight";
    for (scale, shown) in [(half::f16::NAN, "NaN"), (half::f16::INFINITY, "inf")] {
        // The second block of 18 bytes starts with its scale.
        let damage = |draft: &mut _| overwrite(draft, NAME, 18, &scale.to_le_bytes());
        refused(edited("tiny/silu-q2_0.gguf", damage), &[NAME, "byte 18", shown]);
    }
}

#[test]
fn exactly_the_unused_table_indices_are_refused() {
    const NAME: &str = "blk.3.ffn_down.weight";
    for (model, first_unused) in [("tiny/silu-tl1", 9), ("tiny/silu-tl2", 14)] {
        let kernel_config = Some(fixture(&format!("{model}.ini")));
        let options = LoadOptions { kernel_config, tokenizer: None };
        for (index, shift) in (first_unused - 1..16u8).flat_map(|index| [(index, 0), (index, 4)]) {
            let mut draft = draft(&format!("{model}.gguf"));
            overwrite(&mut draft, NAME, 777, &[index << shift]);
            match load(&in_memory(&draft), &options) {
                loaded if index < first_unused => _ = loaded.unwrap(),
                loaded => refused(loaded, &[NAME, "byte 777", &format!("code {index},")]),
            }
        }
    }
}

#[test]
fn the_embedding_may_be_padded_but_not_short() {
    let with_rows = |rows: usize| {
        edited("random/qwen2.gguf", |draft| {
            let embedding = draft.tensor_mut("token_embd.weight").unwrap();
            embedding.shape[1] = rows;
            embedding.data = vec![0; rows * 64 * 2].into();
        })
    };
    assert_eq!(with_rows(320).unwrap().vocabulary, 320);
    refused(with_rows(299), &["300 tokens", "299 rows"]);

    let rows = (1 << 20) + 1;
    let endless =
        Tensor::new("token_embd.weight", TensorType::Q2_0, [64, rows], vec![0; 18 * rows]);
    let loaded = edited("random/qwen2.gguf", |draft| {
        draft.metadata.remove("qwen2.vocab_size");
        *draft.tensor_mut("token_embd.weight").unwrap() = endless;
    });
    refused(loaded, &["1048577 rows", "limit of 1048576"]);
}

#[test]
fn special_ids_must_be_in_the_vocabulary() {
    for name in ["bos", "eos", "eot", "eom"] {
        let key = format!("tokenizer.ggml.{name}_token_id");
        refused(with_key(LLAMA, &key, 307u32), &[&key, "307", "300"]);
    }
}
