//! The keys and tensors of Qwen3-30B-A3B in Q4_K_M, cut to a quarter of its layers and of its
//! vocabulary. Each part then has the share of the work that it has in the whole model.

use trefoil_gguf::TensorType::{F32, Q4_K, Q6_K};
use trefoil_gguf::{Metadata, TensorInfo};

use super::vocabulary;

const LAYERS: usize = 12;
const WIDTH: usize = 2048;
const EXPERTS: usize = 128;
const EXPERT_WIDTH: usize = 768;
const HEADS: usize = 32;
const KV_HEADS: usize = 4;
const HEAD_SIZE: usize = 128;
const VOCABULARY: usize = 37_984;
const CONTROLS: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];

pub(super) fn tensors() -> Vec<TensorInfo> {
    let mut tensors = vec![
        TensorInfo::new("token_embd.weight", Q4_K, [WIDTH, VOCABULARY]),
        TensorInfo::new("output_norm.weight", F32, [WIDTH]),
        TensorInfo::new("output.weight", Q6_K, [WIDTH, VOCABULARY]),
    ];
    for index in 0..LAYERS {
        // Q4_K_M gives two projections more bits in half of the layers.
        let finer = if index % 2 == 0 { Q6_K } else { Q4_K };
        let layer: [(&str, _, &[usize]); 12] = [
            ("attn_norm", F32, &[WIDTH]),
            ("attn_q", Q4_K, &[WIDTH, HEADS * HEAD_SIZE]),
            ("attn_k", Q4_K, &[WIDTH, KV_HEADS * HEAD_SIZE]),
            ("attn_v", finer, &[WIDTH, KV_HEADS * HEAD_SIZE]),
            ("attn_q_norm", F32, &[HEAD_SIZE]),
            ("attn_k_norm", F32, &[HEAD_SIZE]),
            ("attn_output", Q4_K, &[HEADS * HEAD_SIZE, WIDTH]),
            ("ffn_norm", F32, &[WIDTH]),
            ("ffn_gate_inp", F32, &[WIDTH, EXPERTS]),
            ("ffn_gate_exps", Q4_K, &[WIDTH, EXPERT_WIDTH, EXPERTS]),
            ("ffn_up_exps", Q4_K, &[WIDTH, EXPERT_WIDTH, EXPERTS]),
            ("ffn_down_exps", finer, &[EXPERT_WIDTH, WIDTH, EXPERTS]),
        ];
        let info =
            |(name, ty, shape)| TensorInfo::new(format!("blk.{index}.{name}.weight"), ty, shape);
        tensors.extend(layer.map(info));
    }
    tensors
}

pub(super) fn metadata() -> Metadata {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", "qwen3moe");
    metadata.set("general.name", "random weights in the shape of a quarter of Qwen3-30B-A3B");
    for (key, value) in [
        ("context_length", 40_960),
        ("embedding_length", WIDTH),
        ("block_count", LAYERS),
        ("feed_forward_length", 6144),
        ("expert_count", EXPERTS),
        ("expert_used_count", 8),
        ("expert_feed_forward_length", EXPERT_WIDTH),
        ("attention.head_count", HEADS),
        ("attention.head_count_kv", KV_HEADS),
        ("attention.key_length", HEAD_SIZE),
        ("attention.value_length", HEAD_SIZE),
    ] {
        metadata.set(format!("qwen3moe.{key}"), value as u32);
    }
    metadata.set("qwen3moe.attention.layer_norm_rms_epsilon", 1e-6f32);
    metadata.set("qwen3moe.rope.freq_base", 1e6f32);
    let plain = VOCABULARY - CONTROLS.len();
    vocabulary::describe(&mut metadata, "qwen2", plain, &CONTROLS, VOCABULARY);
    metadata.set("tokenizer.ggml.eos_token_id", VOCABULARY as u32 - 1);
    metadata
}
