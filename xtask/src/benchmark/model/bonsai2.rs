//! The keys and tensors of Ternary Bonsai 2 2B: `qwen35`, rotated, with a tied ternary head.

use trefoil_gguf::{Metadata, TensorInfo, TensorType};

use super::vocabulary;
use crate::benchmark::random::Random;

const LAYERS: usize = 24;
/// The last of each so many layers attends, and the others are Gated DeltaNet.
const ATTENTION_INTERVAL: usize = 4;
const WIDTH: usize = 2048;
const FFN: usize = 6144;
const HEADS: usize = 8;
const KV_HEADS: usize = 2;
const HEAD_SIZE: usize = 256;
/// DeltaNet has as many key heads as value heads at this size.
const DELTA_HEADS: usize = 16;
const DELTA_HEAD_SIZE: usize = 128;
const DELTA_WIDTH: usize = DELTA_HEADS * DELTA_HEAD_SIZE;
const TAPS: usize = 4;
const PLAIN_TOKENS: usize = 248_044;
const VOCABULARY: usize = 248_320;
const EMBEDDING: &str = "token_embd.weight";

pub(super) fn tensors(ternary: TensorType) -> Vec<TensorInfo> {
    const F32: TensorType = TensorType::F32;
    let attention: &[(&str, TensorType, &[usize])] = &[
        ("attn_q.weight", ternary, &[WIDTH, 2 * HEADS * HEAD_SIZE]),
        ("attn_k.weight", ternary, &[WIDTH, KV_HEADS * HEAD_SIZE]),
        ("attn_v.weight", ternary, &[WIDTH, KV_HEADS * HEAD_SIZE]),
        ("attn_q_norm.weight", F32, &[HEAD_SIZE]),
        ("attn_k_norm.weight", F32, &[HEAD_SIZE]),
        ("attn_output.weight", ternary, &[HEADS * HEAD_SIZE, WIDTH]),
    ];
    let delta_net: &[(&str, TensorType, &[usize])] = &[
        ("attn_qkv.weight", ternary, &[WIDTH, 3 * DELTA_WIDTH]),
        ("attn_gate.weight", ternary, &[WIDTH, DELTA_WIDTH]),
        ("ssm_conv1d.weight", F32, &[TAPS, 3 * DELTA_WIDTH]),
        ("ssm_dt.bias", F32, &[DELTA_HEADS]),
        ("ssm_a", F32, &[DELTA_HEADS]),
        ("ssm_alpha.weight", F32, &[WIDTH, DELTA_HEADS]),
        ("ssm_beta.weight", F32, &[WIDTH, DELTA_HEADS]),
        ("ssm_norm.weight", F32, &[DELTA_HEAD_SIZE]),
        ("ssm_out.weight", ternary, &[DELTA_WIDTH, WIDTH]),
    ];
    let norm: &[(&str, TensorType, &[usize])] = &[("attn_norm.weight", F32, &[WIDTH])];
    let ffn: &[(&str, TensorType, &[usize])] = &[
        ("post_attention_norm.weight", F32, &[WIDTH]),
        ("ffn_gate.weight", ternary, &[WIDTH, FFN]),
        ("ffn_up.weight", ternary, &[WIDTH, FFN]),
        ("ffn_down.weight", ternary, &[FFN, WIDTH]),
    ];
    let mut tensors = vec![
        TensorInfo::new(EMBEDDING, ternary, [WIDTH, VOCABULARY]),
        TensorInfo::new("output_norm.weight", F32, [WIDTH]),
    ];
    for index in 0..LAYERS {
        let mixer = if (index + 1) % ATTENTION_INTERVAL == 0 { attention } else { delta_net };
        for (name, ty, shape) in [norm, mixer, ffn].concat() {
            tensors.push(TensorInfo::new(format!("blk.{index}.{name}"), ty, shape));
        }
    }
    tensors
}

pub(super) fn metadata() -> Metadata {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", "qwen35");
    metadata.set("general.name", "random weights in the shape of Ternary Bonsai 2 2B");
    for (key, value) in [
        ("context_length", 262_144),
        ("embedding_length", WIDTH),
        ("block_count", LAYERS),
        ("feed_forward_length", FFN),
        ("full_attention_interval", ATTENTION_INTERVAL),
        ("attention.head_count", HEADS),
        ("attention.head_count_kv", KV_HEADS),
        ("attention.key_length", HEAD_SIZE),
        ("attention.value_length", HEAD_SIZE),
        ("rope.dimension_count", HEAD_SIZE / 4),
        ("ssm.conv_kernel", TAPS),
        ("ssm.state_size", DELTA_HEAD_SIZE),
        ("ssm.group_count", DELTA_HEADS),
        ("ssm.time_step_rank", DELTA_HEADS),
        ("ssm.inner_size", DELTA_WIDTH),
    ] {
        metadata.set(format!("qwen35.{key}"), value as u32);
    }
    metadata.set("qwen35.attention.layer_norm_rms_epsilon", 1e-6f32);
    metadata.set("qwen35.rope.freq_base", 1e7f32);
    metadata.set("qwen35.rope.dimension_sections", vec![11, 11, 10, 0]);
    describe_rotation(&mut metadata);

    let controls = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
    vocabulary::describe(&mut metadata, "qwen35", PLAIN_TOKENS, &controls, VOCABULARY);
    metadata.set("tokenizer.ggml.add_bos_token", false);
    metadata.set("tokenizer.ggml.eos_token_id", PLAIN_TOKENS as u32 + 2);
    metadata
}

/// Every ternary matrix reads a rotated input, which is as wide as the model or its feed-forward.
fn describe_rotation(metadata: &mut Metadata) {
    let mut rotated = tensors(TensorType::PQ2_0);
    rotated.retain(|tensor| tensor.ty != TensorType::F32 && tensor.name != EMBEDDING);
    let names: Vec<_> = rotated.into_iter().map(|tensor| tensor.name).collect();
    let mut random = Random(0);
    let signs: Vec<_> = (0..WIDTH + FFN).map(|_| (random.bits() & 2) as i32 - 1).collect();
    metadata.set("prism.hadamard.version", 2u32);
    metadata.set("prism.hadamard.tied_output", true);
    metadata.set("prism.hadamard.block_size", 512u32);
    metadata.set("prism.hadamard.transform", "normalized-sylvester-walsh-hadamard");
    metadata.set("prism.hadamard.axis", "input-last-dimension");
    metadata.set("prism.hadamard.sign_mode", "explicit");
    metadata.set("prism.hadamard.sign_widths", vec![WIDTH as i32, FFN as i32]);
    metadata.set("prism.hadamard.sign_values", signs);
    metadata.set("prism.hadamard.weight_names", names);
    metadata.set("prism.hadamard.inverse_weight_names", vec![EMBEDDING.to_owned()]);
    metadata.set("prism.hadamard.gdn_v_grouped", true);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_ptq1_0_the_tensors_have_the_size_reported_for_the_published_file() {
        let tensors = tensors(TensorType::PTQ1_0);
        let sizes = tensors.iter().map(|tensor| tensor.ty.byte_size(&tensor.shape).unwrap());
        assert_eq!(sizes.sum::<usize>(), 418_184_448);
    }
}
