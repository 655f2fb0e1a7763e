//! Ten times the tensors, keys, parts or shards allocate about ten times as much, and no more.

use std::fs;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, json};
use trefoil_gguf::{Draft, Gguf, Tensor, TensorType};
use trefoil_load::{LoadOptions, Source};

use crate::meter::*;

/// Each width and size of the models here.
const SIZE: usize = 2;
/// The tokens of the fixtures' tokenizer.
const TOKENS: usize = 300;
const MODULES: [(&str, &str, usize); 9] = [
    ("attn_norm", "input_layernorm", 1),
    ("attn_q", "self_attn.q_proj", 2),
    ("attn_k", "self_attn.k_proj", 2),
    ("attn_v", "self_attn.v_proj", 2),
    ("attn_output", "self_attn.o_proj", 2),
    ("ffn_norm", "post_attention_layernorm", 1),
    ("ffn_gate", "mlp.gate_proj", 2),
    ("ffn_up", "mlp.up_proj", 2),
    ("ffn_down", "mlp.down_proj", 2),
];

/// Each tensor's names in GGUF and in safetensors, and its shape in safetensors' order.
fn tensors(layers: usize) -> Vec<(String, String, Vec<usize>)> {
    let mut all = vec![
        ("token_embd.weight".into(), "model.embed_tokens.weight".into(), vec![TOKENS, SIZE]),
        ("output_norm.weight".into(), "model.norm.weight".into(), vec![SIZE]),
    ];
    all.extend((0..layers).flat_map(|n| {
        MODULES.map(|(gguf, module, rank)| {
            let names = (format!("blk.{n}.{gguf}.weight"), format!("model.layers.{n}.{module}"));
            (names.0, names.1 + ".weight", vec![SIZE; rank])
        })
    }));
    all
}

fn zeros(shape: &[usize]) -> Vec<u8> {
    vec![0; shape.iter().product::<usize>() * size_of::<f32>()]
}

/// A model with a key of no meaning and a part for each layer.
fn write_split_gguf(folder: &Path, layers: usize) {
    let mut metadata = Gguf::open(fixture("random/llama.gguf")).unwrap().metadata().clone();
    metadata.set("llama.block_count", layers as u32);
    for key in ["attention.head_count", "attention.head_count_kv"] {
        metadata.set(format!("llama.{key}"), 1u32);
    }
    let lengths = ["embedding_length", "feed_forward_length", "rope.dimension_count"];
    for key in lengths.iter().chain(&["attention.key_length", "attention.value_length"]) {
        metadata.set(format!("llama.{key}"), SIZE as u32);
    }
    (0..layers).for_each(|n| _ = metadata.set(format!("general.note.{n}"), "text"));

    let tensors = tensors(layers);
    let count = layers + 1;
    for (index, tensors) in tensors.chunks(MODULES.len()).enumerate() {
        let mut part = Draft { metadata: std::mem::take(&mut metadata), tensors: Vec::new() };
        part.metadata.set("split.no", index as u16);
        part.metadata.set("split.count", count as u16);
        part.tensors.extend(tensors.iter().map(|(name, _, shape)| {
            let reversed: Vec<_> = shape.iter().rev().copied().collect();
            Tensor::new(name, TensorType::F32, reversed, zeros(shape))
        }));
        let name = format!("m-{:05}-of-{count:05}.gguf", index + 1);
        fs::write(folder.join(name), part.to_bytes().unwrap()).unwrap();
    }
}

/// A model with a key of no meaning and a shard for each layer.
fn write_shards(folder: &Path, layers: usize) {
    let mut config = json!({
        "model_type": "llama", "num_hidden_layers": layers, "hidden_size": SIZE,
        "intermediate_size": SIZE, "num_attention_heads": 1, "max_position_embeddings": 8,
        "rms_norm_eps": 1e-5,
    });
    (0..layers).for_each(|n| config[format!("note_{n}")] = "text".into());
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
    fs::copy(fixture("random/llama-hf/tokenizer.json"), folder.join("tokenizer.json")).unwrap();

    let data = zeros(&[TOKENS, SIZE]);
    let mut map = Map::new();
    for (index, tensors) in tensors(layers).chunks(MODULES.len()).enumerate() {
        let file = format!("model-{index:05}.safetensors");
        map.extend(tensors.iter().map(|(_, name, _)| (name.clone(), json!(file))));
        let views = tensors.iter().map(|(_, name, shape)| {
            (name, TensorView::new(Dtype::F32, shape.clone(), &data[..zeros(shape).len()]).unwrap())
        });
        fs::write(folder.join(file), safetensors::serialize(views, None).unwrap()).unwrap();
    }
    let index = json!({"weight_map": map}).to_string();
    fs::write(folder.join("model.safetensors.index.json"), index).unwrap();
}

#[test]
fn allocation_is_linear_in_tensors_keys_parts_and_shards() {
    let meter = Meter::wait();
    for write in [write_split_gguf, write_shards] {
        // The first load also pays for what a process sets up once.
        let [_, base, usual, tenfold] = [1, 1, 101, 1001].map(|layers| {
            let folder = tempfile::tempdir().unwrap();
            write(folder.path(), layers);
            let source = Source::Path(folder.path().into());
            let options = LoadOptions::default();
            let (model, usage) = meter.measure(|| trefoil_load::load(&source, &options).unwrap());
            assert_eq!(model.weights.layers.len(), layers);
            usage.total
        });
        println!("{base}, {usual} and {tenfold} bytes for 1, 101 and 1001 layers");
        assert!(tenfold - base <= 12 * (usual - base));
    }
}
