//! Qwen3 and Qwen3.5 with experts. Qwen3.5's have a shared network beside them.

use super::qwen::QWEN3;
use super::qwen35::{self, QWEN35};
use crate::error::SpecError;
use crate::experts::{Experts, Routing, SharedFfn};
use crate::family::{Family, Wrapper};
use crate::formats::sizes::{Size, Sizes};
use crate::keys::Keys;
use crate::spec::{DenseFfn, ModelSpec};
use crate::tensors::{Names, Role};

pub(super) const QWEN3_MOE: Family = Family {
    architecture: "qwen3moe",
    gguf_names: &["qwen3moe"],
    model_types: &["qwen3_moe"],
    may_be_rotated: false,
    from_gguf: |gguf| {
        let spec = gguf.plain_spec()?;
        let routing = routing(gguf.keys.flag("expert_weights_norm")?.unwrap_or(true));
        Ok(spec.with_experts(Experts { routing, ..gguf.experts()? }, 0))
    },
    to_gguf: |spec, gguf| {
        if spec.layers[0].experts().is_some_and(|it| it.routing == Routing::SoftmaxOverAll) {
            gguf.set("expert_weights_norm", false.into());
            let note = "llama.cpp ignores this model's norm_topk_prob, and would answer wrongly.";
            gguf.notes.push(note.into());
        }
    },
    from_config: |config| {
        let spec = (QWEN3.from_config)(config)?;
        let keys = &mut config.keys;
        keys.only("decoder_sparse_step", 1.0)?;
        keys.take_as("mlp_only_layers", "empty", |list| list.as_array()?.is_empty().then_some(()))?;
        let routing = routing(keys.flag("norm_topk_prob")?.unwrap_or(false));
        Ok(spec.with_experts(Experts { routing, ..config.experts()? }, 0))
    },
    config_aliases: &[("num_local_experts", "num_experts")],
    ..QWEN3
};

pub(super) const QWEN35_MOE: Family = Family {
    architecture: "qwen35moe",
    gguf_names: &["qwen35moe"],
    model_types: &["qwen3_5_moe_text"],
    renamed: &[
        QWEN35.renamed[0],
        (
            Role::Gate,
            Names { gguf: "ffn_gate_shexp", safetensors: &["mlp.shared_expert.gate_proj"] },
        ),
        (Role::Up, Names { gguf: "ffn_up_shexp", safetensors: &["mlp.shared_expert.up_proj"] }),
        (
            Role::Down,
            Names { gguf: "ffn_down_shexp", safetensors: &["mlp.shared_expert.down_proj"] },
        ),
    ],
    may_be_rotated: false,
    from_gguf: |gguf| {
        let spec = (QWEN35.from_gguf)(gguf)?;
        with_shared(spec, gguf.experts()?, &mut gguf.keys, SHARED_WIDTH, &mut gguf.sizes)
    },
    to_gguf: |spec, gguf| {
        (QWEN35.to_gguf)(spec, gguf);
        gguf.set_size(SHARED_WIDTH, spec.first_parts().1.width);
    },
    from_config: |config| {
        let spec = (QWEN35.from_config)(config)?;
        let key = "shared_expert_intermediate_size";
        with_shared(spec, config.experts()?, &mut config.keys, key, &mut config.sizes)
    },
    config_defaults: &[("head_dim", 256.0), ("partial_rotary_factor", 0.25)],
    wrapper: Some(Wrapper { model_type: "qwen3_5_moe", ..qwen35::WRAPPER }),
    ..QWEN35
};

const SHARED_WIDTH: &str = "expert_shared_feed_forward_length";

fn routing(renormalizes: bool) -> Routing {
    if renormalizes { Routing::Softmax } else { Routing::SoftmaxOverAll }
}

/// `key` gives the shared network's width.
fn with_shared(
    spec: ModelSpec,
    experts: Experts,
    keys: &mut Keys,
    key: &str,
    sizes: &mut Sizes,
) -> Result<ModelSpec, SpecError> {
    sizes.ffn_width = keys.require(key, Size::read)?;
    let shared = SharedFfn::Gated(DenseFfn { width: sizes.ffn_width.value, ..experts.each });
    Ok(spec.with_experts(Experts { shared: Some(shared), ..experts }, 0))
}
