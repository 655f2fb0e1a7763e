//! A model that always says the same tokens.

use trefoil_gguf::{Draft, Tensor, TensorType};

const WIDTH: usize = 32;
/// The script's tokens come after one for each byte.
const FIRST_SAID: usize = 256;

// GGUF's types of token.
const NORMAL: i32 = 1;
pub(crate) const CONTROL: i32 = 3;
pub(crate) const TEXT: i32 = 4;
const BYTE: i32 = 6;

/// Says `script`, which is distinct tokens with their types, and then `<e>`, its EOS. Its layer is
/// all zeros, so its head sees only the last token. `others` are further control tokens.
pub(crate) fn model(template: &str, script: &[(&str, i32)], others: &[&str]) -> Draft {
    let said = [script, &[("<e>", CONTROL)]].concat();
    let bytes = (0..=255).map(|byte| (format!("<0x{byte:02X}>"), BYTE));
    let others = others.iter().map(|&text| (text, CONTROL)).chain([("▁", NORMAL)]);
    let rest = said.iter().copied().chain(others).map(|(text, kind)| (text.to_owned(), kind));
    let (tokens, types): (Vec<_>, Vec<_>) = bytes.chain(rest).unzip();

    // Dimension `step` calls for the script's token of that number. Each of those tokens sets the
    // next one's dimension, and every other token sets the first.
    let mut embedding = vec![0.0; tokens.len() * WIDTH];
    let mut head = embedding.clone();
    for id in 0..tokens.len() {
        if (FIRST_SAID..FIRST_SAID + said.len()).contains(&id) {
            let step = id - FIRST_SAID;
            head[id * WIDTH + step] = 5.0;
            embedding[id * WIDTH + step + 1] = 1.0;
        } else {
            embedding[id * WIDTH] = 1.0;
        }
    }
    let mut draft = Draft::default();
    let mut add = |name: &str, shape: &[usize], values: &[f32]| {
        let data: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        draft.tensors.push(Tensor::new(format!("{name}.weight"), TensorType::F32, shape, data));
    };
    add("token_embd", &[WIDTH, tokens.len()], &embedding);
    add("output", &[WIDTH, tokens.len()], &head);
    for norm in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"] {
        add(norm, &[WIDTH], &[1.0; WIDTH]);
    }
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"] {
        add(&format!("blk.0.{name}"), &[WIDTH, WIDTH], &[0.0; WIDTH * WIDTH]);
    }

    let keys = &mut draft.metadata;
    keys.set("general.architecture", "llama");
    for (key, value) in [
        ("block_count", 1),
        ("context_length", 4096),
        ("embedding_length", WIDTH as u32),
        ("feed_forward_length", WIDTH as u32),
        ("attention.head_count", 2),
    ] {
        keys.set(format!("llama.{key}"), value);
    }
    keys.set("llama.attention.layer_norm_rms_epsilon", 1e-5f32);
    keys.set("tokenizer.ggml.model", "llama");
    keys.set("tokenizer.ggml.scores", vec![0f32; tokens.len()]);
    keys.set("tokenizer.ggml.tokens", tokens);
    keys.set("tokenizer.ggml.token_type", types);
    keys.set("tokenizer.ggml.eos_token_id", (FIRST_SAID + script.len()) as u32);
    keys.set("tokenizer.chat_template", template);
    draft
}
