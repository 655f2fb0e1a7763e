//! Models as GGUF files.

use fastrand::Rng;
use trefoil_gguf::{Draft, TensorType, Value};

use super::vocabulary::Vocabulary;
use super::{Shape, TEMPLATES, has_bias, weights};
use crate::{one_in, pick};

const ARCHITECTURES: [&str; 6] = ["bitnet-b1.58", "bitnet-25", "bitnet", "llama", "qwen2", "qwen3"];

/// Any model, with its tilings recorded.
pub fn random(rng: &mut Rng) -> Draft {
    let architecture = pick(rng, &ARCHITECTURES);
    let ty = pick(rng, &TensorType::ALL);
    let mut shape = Shape::random(rng);
    let vocabulary = Vocabulary::random(rng);
    if let Some((block @ 2.., _)) = ty.block() {
        shape.ffn_width = shape.ffn_width.next_multiple_of(block);
    }
    let mut draft = build(rng, architecture, shape, &vocabulary, ty);
    record_tilings(rng, &mut draft);

    let mut set = |key: &str, value: Value| _ = draft.metadata.set(key, value);
    set("tokenizer.chat_template", pick(rng, &TEMPLATES).into());
    if one_in(rng, 3) {
        let kind = pick(rng, &["linear", "yarn"]);
        set(&format!("{architecture}.rope.scaling.type"), kind.into());
        set(&format!("{architecture}.rope.scaling.factor"), 4f32.into());
    }
    if one_in(rng, 3) {
        set("general.sampling.temp", 1.5f32.into());
        set("general.sampling.top_k", rng.u32(..4).into());
        set("general.sampling.penalty_repeat", 1.1f32.into());
    }
    draft
}

/// A Llama with projections of this type, whose tiling is not recorded.
pub fn llama(rng: &mut Rng, shape: Shape, ty: TensorType, every_byte: bool) -> Draft {
    build(rng, "llama", shape, &Vocabulary::new(true, every_byte), ty)
}

/// Gives each TL1 and TL2 tensor a tiling.
pub fn record_tilings(rng: &mut Rng, draft: &mut Draft) {
    for tensor in &draft.tensors {
        if let &[cols, rows] = &tensor.shape[..]
            && let Some(tiling) = weights::tiling(rng, tensor.ty, rows, cols)
        {
            let (key, value) = trefoil_load::tiling_entry(tensor.ty, rows, cols, tiling);
            draft.metadata.set(key, value);
        }
    }
}

fn build(
    rng: &mut Rng,
    architecture: &str,
    shape: Shape,
    vocabulary: &Vocabulary,
    ty: TensorType,
) -> Draft {
    let mut draft = Draft::default();
    draft.metadata.set("general.architecture", architecture);
    for (key, size) in [
        ("block_count", shape.layers),
        ("context_length", 160),
        ("embedding_length", shape.width),
        ("feed_forward_length", shape.ffn_width),
        ("attention.head_count", shape.heads),
        ("attention.head_count_kv", shape.kv_heads),
        ("attention.key_length", shape.head_size),
    ] {
        draft.metadata.set(format!("{architecture}.{key}"), size as u32);
    }
    draft.metadata.set(format!("{architecture}.attention.layer_norm_rms_epsilon"), 1e-5f32);
    draft.metadata.set(format!("{architecture}.rope.freq_base"), 1e4f32);
    vocabulary.describe(rng, &mut draft.metadata);

    let table = [shape.width, shape.rows.max(vocabulary.tokens.len())];
    let untied = one_in(rng, 4);
    let mut add = |name: &str, shape: &[usize]| {
        let tiled = matches!(ty, TensorType::TL1 | TensorType::TL2);
        let suits = shape.len() == 2 && (!tiled || shape.iter().all(|size| size % 32 == 0));
        let types = match shape.len() {
            1 => &[TensorType::F32][..],
            _ if suits && !(tiled && name.starts_with(['t', 'o'])) => &[ty, TensorType::F16],
            _ => &[TensorType::F16],
        };
        draft.tensors.extend(types.iter().find_map(|&ty| weights::tensor(rng, name, ty, shape)));
    };
    add("token_embd.weight", &table);
    add("output_norm.weight", &[shape.width]);
    if untied {
        add("output.weight", &table);
    }
    for layer in 0..shape.layers {
        for (module, _, shape) in shape.modules(architecture) {
            add(&format!("blk.{layer}.{module}.weight"), &shape);
            if has_bias(architecture, module) {
                add(&format!("blk.{layer}.{module}.bias"), &shape[1..]);
            }
        }
    }
    draft
}
