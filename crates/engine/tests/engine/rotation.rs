//! A model that is rotated by the plain formula computes what it did before.

use trefoil_gguf::{Draft, Tensor, TensorType};
use trefoil_load::{float_decoder, untiled_layout};

use crate::support::*;

const BLOCK: usize = 16;

fn sign(index: usize) -> i32 {
    if index * index % 7 < 3 { -1 } else { 1 }
}

/// Replaces each row x with H(signs × x).
fn rotate(tensor: &mut Tensor, has_signs: bool) {
    let mut values = vec![0.0; tensor.shape.iter().product()];
    untiled_layout(tensor.ty).and_then(float_decoder).unwrap()(&tensor.data, 0, &mut values);
    let rotated = (0..values.len()).flat_map(|i| {
        let terms = (i / BLOCK * BLOCK..).take(BLOCK).map(|j| {
            let sign = if has_signs { sign(j % tensor.shape[0]) } else { 1 };
            values[j] * (sign * (-1i32).pow((i & j & (BLOCK - 1)).count_ones())) as f32
        });
        (terms.sum::<f32>() / (BLOCK as f32).sqrt()).to_le_bytes()
    });
    let data: Vec<_> = rotated.collect();
    *tensor = Tensor::new(&tensor.name, TensorType::F32, tensor.shape.clone(), data);
}

/// Leaves K unrotated, so that it needs its input apart from Q and V.
fn rotate_model(draft: &mut Draft, has_signs: bool, with_tables: bool) {
    let is_tied = !draft.tensors.iter().any(|tensor| tensor.name == "output.weight");
    let mut names = Vec::new();
    let mut widths = std::collections::BTreeSet::new();
    for tensor in draft.tensors.iter_mut().filter(|tensor| tensor.shape.len() == 2) {
        let is_plain = ["attn_k.", "ssm_beta", "conv1d"].iter().any(|it| tensor.name.contains(it));
        if !is_plain && (with_tables || tensor.name.starts_with("blk.")) {
            rotate(tensor, has_signs);
            widths.insert(tensor.shape[0]);
            names.push(tensor.name.clone());
        }
    }
    let (inverse, names): (Vec<_>, _) = names.into_iter().partition(|it| it.contains("token_embd"));
    let mut set = |key, value: trefoil_gguf::Value| {
        draft.metadata.set(format!("prism.hadamard.{key}"), value);
    };
    set("version", (1 + u32::from(is_tied && with_tables)).into());
    set("tied_output", (is_tied && with_tables).into());
    set("block_size", (BLOCK as u32).into());
    set("transform", "normalized-sylvester-walsh-hadamard".into());
    set("axis", "input-last-dimension".into());
    set("sign_mode", if has_signs { "explicit" } else { "identity" }.into());
    set("weight_names", names.into());
    set("inverse_weight_names", inverse.into());
    if has_signs {
        set("sign_widths", Vec::from_iter(widths.iter().map(|&width| width as i32)).into());
        set("sign_values", Vec::from_iter(widths.iter().flat_map(|&it| (0..it).map(sign))).into());
    }
}

#[test]
fn llama_qwen3_and_fused_tensors_may_be_rotated_in_either_version() {
    let ids = read_ids("random/tokens.txt");
    let mut ties = Vec::new();
    for name in ["random/llama.gguf", "random/qwen3.gguf", "hybrid/qwen35-fused-qkv.gguf"] {
        let expected = logits(&load(name, |_| {}), &ids);
        let largest = expected.iter().copied().fold(0.0, f32::max);
        for (has_signs, with_tables) in [(true, true), (false, true), (true, false)] {
            let file = edited(name, |draft| rotate_model(draft, has_signs, with_tables));
            let model = options(|_| {}).load_bytes(name, file).unwrap();
            ties.push(model.info().metadata["prism.hadamard.tied_output"] == true);
            for (found, expected) in logits(&model, &ids).iter().zip(&expected) {
                // The cache rounds keys and values to f16, which magnifies the last bits.
                assert!((found - expected).abs() < 1e-3 * largest, "{name}: {found}, {expected}");
            }
        }
    }
    assert!(ties.contains(&true) && ties.contains(&false));
}
