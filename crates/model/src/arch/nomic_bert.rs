//! nomic-embed-text: BERT with RoPE in place of the table of positions, a gate, and no biases.

use super::bert::{BERT, as_encoder};
use crate::error::SpecError;
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::spec::ModelSpec;
use crate::tensors::{Names, Role};

pub(super) const NOMIC_BERT: Family = Family {
    architecture: "nomic-bert",
    gguf_names: &["nomic-bert"],
    model_types: &["nomic_bert"],
    extras: BERT.extras,
    may_pool: true,
    prefixes: &[
        ("embeddings.word_embeddings.", "model.embed_tokens."),
        ("encoder.layers.", "model.layers."),
    ],
    renamed: &[
        (Role::Output, Names { gguf: "attn_output", safetensors: &["attn.out_proj"] }),
        (Role::Up, Names { gguf: "ffn_up", safetensors: &["mlp.fc11"] }),
        (Role::Gate, Names { gguf: "ffn_gate", safetensors: &["mlp.fc12"] }),
        (Role::Down, Names { gguf: "ffn_down", safetensors: &["mlp.fc2"] }),
    ],
    from_gguf: |gguf| gguf.plain_spec().map(as_encoder),
    from_config,
    // Its `n_positions` is more than it was trained for, and needs a RoPE that grows with the text.
    config_aliases: &[
        ("n_layer", "num_hidden_layers"),
        ("n_embd", "hidden_size"),
        ("n_inner", "intermediate_size"),
        ("n_head", "num_attention_heads"),
        ("max_trained_positions", "max_position_embeddings"),
        ("layer_norm_epsilon", "layer_norm_eps"),
        ("rotary_emb_base", "rope_theta"),
        ("activation_function", "hidden_act"),
    ],
    config_defaults: &[
        ("max_position_embeddings", 2048.0),
        ("layer_norm_eps", 1e-12),
        ("rope_theta", 1000.0),
    ],
    unimplemented: &[
        ("causal", Some(0.0)),
        ("prenorm", Some(0.0)),
        ("parallel_block", Some(0.0)),
        ("use_rms_norm", Some(0.0)),
        ("rotary_emb_fraction", Some(1.0)),
        ("rotary_emb_interleaved", Some(0.0)),
        ("rotary_emb_scale_base", None),
        ("moe_every_n_layers", Some(0.0)),
    ],
    ..Family::PLAIN
};

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    let mut objects = config.rope_objects()?;
    for keys in objects.iter_mut().flatten() {
        // v1's dynamic scaling starts beyond the trained positions, where the context ends.
        if keys.peek("rope_type").is_some_and(|kind| kind == "dynamic") {
            keys.take("rope_type");
            keys.take("factor");
        }
    }
    config.plain_spec_with(objects).map(as_encoder)
}
