//! Models as Hugging Face folders.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use trefoil_gguf::TensorType;

use super::vocabulary::Vocabulary;
use super::{Shape, TEMPLATES, has_bias, weights};
use crate::{one_in, pick};

/// A folder's JSON files by name, and its tensors' bytes. A safetensors file is given by its header.
pub fn random(rng: &mut Rng) -> (Value, Vec<u8>) {
    let architecture = pick(rng, &["bitnet", "llama", "qwen2", "qwen3"]);
    let mode = pick(rng, &[None, Some("offline"), Some("online")]);
    let mut shape = Shape::random(rng);
    let vocabulary = Vocabulary::random(rng);
    shape.rows = shape.rows.max(vocabulary.tokens.len());
    if mode.is_some() {
        shape.width = 32;
        shape.ffn_width = pick(rng, &[32, 36, 128]);
        shape.head_size = 16;
    }
    let (header, data) = tensors(rng, architecture, shape, mode == Some("offline"));

    let rope = json!([
        null,
        {"rope_type": "linear", "factor": 2.0},
        {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 40},
        {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    ]);
    let class = pick(rng, &["bitlinear", "autobitlinear"]);
    let quantization = mode.map(
        |mode| json!({"quant_method": "bitnet", "quantization_mode": mode, "linear_class": class}),
    );
    let mut files = json!({
        "config.json": {
            "model_type": architecture,
            "num_hidden_layers": shape.layers,
            "hidden_size": shape.width,
            "intermediate_size": shape.ffn_width,
            "num_attention_heads": shape.heads,
            "num_key_value_heads": shape.kv_heads,
            "head_dim": shape.head_size,
            "max_position_embeddings": 160,
            "rms_norm_eps": 1e-5,
            "rope_theta": 1e4,
            "rope_scaling": rope[rng.usize(..4)],
            "quantization_config": quantization,
            "eos_token_id": [1, 2],
        },
        "generation_config.json": {"temperature": 0.7, "top_k": 5, "repetition_penalty": 1.1},
        "tokenizer.json": vocabulary.json(rng),
        "tokenizer_config.json": {
            "eos_token": {"content": vocabulary.tokens[1]},
            "chat_template": [{"name": "default", "template": pick(rng, &TEMPLATES)}],
        },
    });
    if one_in(rng, 4) {
        files["model.safetensors.index.json"] = json!({"weight_map": {"any": "shard.safetensors"}});
        files["shard.safetensors"] = header;
    } else {
        files["model.safetensors"] = header;
    }
    (files, data)
}

fn tensors(rng: &mut Rng, architecture: &str, shape: Shape, packed: bool) -> (Value, Vec<u8>) {
    let ty = pick(rng, &[TensorType::F32, TensorType::F16, TensorType::BF16]);
    let mut header = Map::new();
    let mut data = Vec::new();
    let mut add = |name: String, shape: &[usize], packed: bool| {
        let start = data.len();
        let mut shape = shape.to_vec();
        shape.reverse();
        if packed {
            shape[0] /= 4;
            data.extend((0..shape[0] * shape[1]).map(|_| pick(rng, &[0x00, 0x19, 0x64, 0xa6])));
        } else if let Some(tensor) = weights::tensor(rng, &name, ty, &shape) {
            data.extend_from_slice(&tensor.data);
        }
        let dtype = if packed { "U8" } else { ty.name() };
        let end = data.len();
        header.insert(name, json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]}));
    };
    add("model.embed_tokens.weight".into(), &[shape.width, shape.rows], false);
    add("model.norm.weight".into(), &[shape.width], false);
    for layer in 0..shape.layers {
        for (short, module, shape) in shape.modules(architecture) {
            let name = |part| format!("model.layers.{layer}.{module}.{part}");
            let packed = packed && shape.len() == 2;
            add(name("weight"), &shape, packed);
            if packed {
                add(name("weight_scale"), &[1], false);
            }
            if has_bias(architecture, short) {
                add(name("bias"), &shape[1..], false);
            }
        }
    }
    (header.into(), data)
}
