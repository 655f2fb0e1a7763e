//! Tiny random models with Llama's block, in every weight type. The `family` target gets the other
//! blocks from `fixtures/`.

pub mod folder;
pub mod gguf;
mod vocabulary;
pub mod weights;

use fastrand::Rng;

use crate::{one_in, pick};

/// A transformer's sizes.
#[derive(Clone, Copy)]
pub struct Shape {
    pub layers: usize,
    pub width: usize,
    pub ffn_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    /// The least number of rows in the embedding, which may be padded beyond its tokens.
    pub rows: usize,
}

/// The fewest rows for which the head gets a screen.
pub const SCREENED_ROWS: usize = 2048;

/// A tensor of a block: its module in GGUF and in safetensors, and its shape in GGUF's order.
type Module = (&'static str, &'static str, Vec<usize>);

impl Shape {
    /// Sizes that suit blocks and tiles, and sizes that suit none.
    pub fn random(rng: &mut Rng) -> Self {
        let kv_heads = rng.usize(1..=2);
        let screened = one_in(rng, 10);
        Self {
            layers: rng.usize(1..=2),
            width: if screened { rng.usize(1..=16) } else { pick(rng, &[7, 32, 32, 64, 96, 256]) },
            ffn_width: pick(rng, &[1, 20, 32, 32, 64, 128, 160, 256]),
            heads: kv_heads * rng.usize(1..=3),
            kv_heads,
            head_size: pick(rng, &[2, 6, 16, 32, 32, 34]),
            rows: if screened { SCREENED_ROWS + rng.usize(..20) } else { rng.usize(..70) },
        }
    }

    fn modules(&self, architecture: &str) -> Vec<Module> {
        let Self { width, ffn_width, head_size, .. } = *self;
        let queries = self.heads * head_size;
        let keys = self.kv_heads * head_size;
        let mut modules = vec![
            ("attn_norm", "input_layernorm", vec![width]),
            ("attn_q", "self_attn.q_proj", vec![width, queries]),
            ("attn_k", "self_attn.k_proj", vec![width, keys]),
            ("attn_v", "self_attn.v_proj", vec![width, keys]),
            ("attn_output", "self_attn.o_proj", vec![queries, width]),
            ("ffn_norm", "post_attention_layernorm", vec![width]),
            ("ffn_gate", "mlp.gate_proj", vec![width, ffn_width]),
            ("ffn_up", "mlp.up_proj", vec![width, ffn_width]),
            ("ffn_down", "mlp.down_proj", vec![ffn_width, width]),
        ];
        if architecture.starts_with("bitnet") {
            modules.push(("attn_sub_norm", "self_attn.attn_sub_norm", vec![queries]));
            modules.push(("ffn_sub_norm", "mlp.ffn_sub_norm", vec![ffn_width]));
        } else if architecture == "qwen3" {
            modules.push(("attn_q_norm", "self_attn.q_norm", vec![head_size]));
            modules.push(("attn_k_norm", "self_attn.k_norm", vec![head_size]));
        }
        modules
    }
}

fn has_bias(architecture: &str, module: &str) -> bool {
    architecture == "qwen2" && matches!(module, "attn_q" | "attn_k" | "attn_v")
}

const TEMPLATES: [&str; 3] = [
    "{{ bos_token }}{% for m in messages %}{{ m['content'] | trim }}{{ eos_token }}{% endfor %}",
    "{% set ns = namespace(n=0) %}{% for m in messages %}{% if m.role == 'tool' %}\
     {{ raise_exception('no tools') }}{% endif %}{% set ns.n = ns.n + 2 %}\
     {{ m.content.strip().split('h')[-1] * ns.n }}{% endfor %}",
    "{% macro turn(m) %}{{ m.role[:1] ~ (m.content | tojson)[1:-1] }}{% endmacro %}\
     {% for i in range(2) %}{{ turn(messages[i]) }}{% endfor %}\
     {% if add_generation_prompt %}a{% endif %}",
];
