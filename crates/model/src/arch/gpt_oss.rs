//! OpenAI's gpt-oss: experts with clamped gates, a sink in each attention head, a window in every
//! other layer, and biases throughout.

use serde_json::json;
use trefoil_kernels::{Activation, CLAMP};

use super::qwen35::QWEN35;
use crate::error::SpecError;
use crate::experts::ExpertKeys;
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::formats::gguf::GgufReader;
use crate::formats::pattern::{all_but_every, layers_of_kind, sliding_layers};
use crate::keys::Keys;
use crate::rope::RopeScaling;
use crate::spec::ModelSpec;
use crate::tensors::{Presence, Role};

const TRUNCATES: &str = "rope.scaling.yarn_truncate";

pub(super) const GPT_OSS: Family = Family {
    architecture: "gpt-oss",
    gguf_names: &["gpt-oss"],
    model_types: &["gpt_oss"],
    activation: Activation::ClampedSwish,
    extras: &[Role::Sinks],
    renamed: QWEN35.renamed,
    from_gguf,
    to_gguf: |spec, gguf| {
        gguf.set_windows(spec);
        if let RopeScaling::Yarn(yarn) = &spec.ropes[0].scaling {
            gguf.set(TRUNCATES, yarn.truncates.into());
        }
    },
    from_config,
    config_aliases: &[("num_experts", "num_local_experts")],
    config_defaults: &[
        ("head_dim", 64.0),
        ("rope_theta", 150_000.0),
        ("sliding_window", 128.0),
        ("num_experts_per_tok", 4.0),
    ],
    unimplemented: &[("swiglu_limit", Some(CLAMP as f64)), ("swiglu_alpha", Some(1.702))],
    interleaves_experts: true,
    ..Family::PLAIN
};

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    let ConfigReader { keys, sizes, .. } = config;
    keys.default_to("attention_bias", true);
    if keys.peek("rope_scaling").is_none() {
        let usual = json!({
            "type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096
        });
        keys.default_to("rope_parameters", usual);
    }
    let count = sizes.layers.value;
    let sliding = layers_of_kind(keys, "sliding_attention", count)?;
    let window = keys.require("sliding_window", Keys::count)?;
    keys.default_to("intermediate_size", sizes.ffn_width.value);
    let names =
        ExpertKeys { count: "num_local_experts", width: "intermediate_size", ..ExpertKeys::CONFIG };
    let experts = names.read(keys, sizes, Activation::ClampedSwish)?;
    config.read_attention_bias()?;
    config.optional.expert_bias = Presence::Required;
    let mut spec = config.plain_spec()?.with_experts(experts, 0);
    spec.slide(&sliding.unwrap_or_else(|| all_but_every(2, count)), window, 0);
    Ok(spec)
}

fn from_gguf(gguf: &mut GgufReader) -> Result<ModelSpec, SpecError> {
    // The published files are older than this key.
    gguf.keys.default_to(TRUNCATES, false);
    gguf.optional.expert_bias = Presence::Required;
    let mut spec = gguf.plain_spec()?.with_experts(gguf.experts()?, 0);
    let count = spec.layers.len();
    let sliding = sliding_layers(&mut gguf.keys, count)?;
    let window = gguf.keys.require("attention.sliding_window", Keys::count)?;
    gguf.keys.only("rope.freq_base_swa", spec.ropes[0].base)?;
    spec.slide(&sliding.unwrap_or_else(|| all_but_every(2, count)), window, 0);
    Ok(spec)
}
