//! Phi-3 and Phi-4: Llama's block with joined projections. Some have a window, and some a RoPE that
//! turns only the start of each head.

use crate::family::Family;
use crate::spec::ModelSpec;
use crate::tensors::{Names, Role};

pub(super) const PHI3: Family = Family {
    architecture: "phi3",
    gguf_names: &["phi3"],
    model_types: &["phi3"],
    fused: &[(
        Names { gguf: "ffn_up", safetensors: &["mlp.gate_up_proj"] },
        &[Role::Gate, Role::Up],
    )],
    has_partial_rope: true,
    from_gguf: |gguf| {
        Ok(with_window(gguf.plain_spec()?, gguf.keys.count_or_zero("attention.sliding_window")?))
    },
    to_gguf: |spec, gguf| {
        let window = spec.first_parts().0.window;
        gguf.set_size("attention.sliding_window", window.unwrap_or(0));
        if let Some(window) = window {
            gguf.notes.push(format!("llama.cpp ignores this model's window of {window} tokens."));
        }
    },
    from_config: |config| {
        let window = config.keys.count("sliding_window")?;
        let mut objects = config.rope_objects()?;
        config.read_partial_rope(&mut objects)?;
        Ok(with_window(config.plain_spec_with(objects)?, window))
    },
    config_defaults: &[("original_max_position_embeddings", 4096.0)],
    ..Family::PLAIN
};

fn with_window(mut spec: ModelSpec, window: Option<usize>) -> ModelSpec {
    let window = window.filter(|&window| window < spec.context);
    spec.attentions_mut().for_each(|attention| attention.window = window);
    spec
}
