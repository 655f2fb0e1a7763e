//! The keys and tensors of BitNet b1.58 2B-4T.

use trefoil_gguf::{Metadata, TensorInfo, TensorType};

use super::vocabulary;

const ARCHITECTURE: &str = "bitnet-b1.58";

const LAYERS: usize = 30;
const WIDTH: usize = 2560;
const FFN: usize = 6912;
const HEADS: usize = 20;
const KV_HEADS: usize = 5;
const CONTEXT: usize = 4096;
const PLAIN_TOKENS: usize = 128_000;
const VOCABULARY: usize = 128_256;

pub(super) fn tensors() -> Vec<TensorInfo> {
    const KV: usize = WIDTH / HEADS * KV_HEADS;
    let layer: [(&str, &[usize]); 11] = [
        ("attn_norm", &[WIDTH]),
        ("attn_q", &[WIDTH, WIDTH]),
        ("attn_k", &[WIDTH, KV]),
        ("attn_v", &[WIDTH, KV]),
        ("attn_sub_norm", &[WIDTH]),
        ("attn_output", &[WIDTH, WIDTH]),
        ("ffn_norm", &[WIDTH]),
        ("ffn_gate", &[WIDTH, FFN]),
        ("ffn_up", &[WIDTH, FFN]),
        ("ffn_sub_norm", &[FFN]),
        ("ffn_down", &[FFN, WIDTH]),
    ];
    let mut tensors =
        vec![TensorInfo::new("token_embd.weight", TensorType::F16, [WIDTH, VOCABULARY])];
    for index in 0..LAYERS {
        tensors.extend(layer.map(|(name, shape)| {
            let ty = if shape.len() == 1 { TensorType::F32 } else { TensorType::I2_S };
            TensorInfo::new(format!("blk.{index}.{name}.weight"), ty, shape)
        }));
    }
    tensors.push(TensorInfo::new("output_norm.weight", TensorType::F32, [WIDTH]));
    tensors
}

pub(super) fn metadata() -> Metadata {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", ARCHITECTURE);
    metadata.set("general.name", "random weights in the shape of BitNet b1.58 2B-4T");
    for (key, value) in [
        ("vocab_size", VOCABULARY),
        ("context_length", CONTEXT),
        ("embedding_length", WIDTH),
        ("block_count", LAYERS),
        ("feed_forward_length", FFN),
        ("rope.dimension_count", WIDTH / HEADS),
        ("attention.head_count", HEADS),
        ("attention.head_count_kv", KV_HEADS),
    ] {
        metadata.set(format!("{ARCHITECTURE}.{key}"), value as u32);
    }
    metadata.set(format!("{ARCHITECTURE}.attention.layer_norm_rms_epsilon"), 1e-5f32);
    metadata.set(format!("{ARCHITECTURE}.rope.freq_base"), 500_000f32);
    metadata.set(format!("{ARCHITECTURE}.hidden_activation"), "relu2");

    let controls = ["<|begin_of_text|>", "<|end_of_text|>"];
    vocabulary::describe(&mut metadata, "llama-bpe", PLAIN_TOKENS, &controls, VOCABULARY);
    metadata.set("tokenizer.ggml.add_bos_token", true);
    metadata.set("tokenizer.ggml.bos_token_id", PLAIN_TOKENS as u32);
    metadata.set("tokenizer.ggml.eos_token_id", PLAIN_TOKENS as u32 + 1);
    metadata
}
