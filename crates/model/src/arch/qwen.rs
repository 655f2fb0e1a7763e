//! Qwen2, which adds biases to Q, K and V, and Qwen3, which norms each head of Q and K instead.

use crate::error::SpecError;
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::spec::ModelSpec;
use crate::tensors::{Presence, Role};

pub(super) const QWEN2: Family = Family {
    architecture: "qwen2",
    gguf_names: &["qwen2"],
    model_types: &["qwen2"],
    from_gguf: |gguf| {
        gguf.optional.qkv_bias = Presence::Required;
        gguf.plain_spec()
    },
    from_config: |config| {
        config.optional.qkv_bias = Presence::Required;
        from_config(config)
    },
    ..Family::PLAIN
};

pub(super) const QWEN3: Family = Family {
    architecture: "qwen3",
    gguf_names: &["qwen3"],
    model_types: &["qwen3"],
    extras: &[Role::QueryNorm, Role::KeyNorm],
    may_be_rotated: true,
    may_pool: true,
    prefixes: Family::HEADLESS,
    from_config: |config| {
        config.read_attention_bias()?;
        from_config(config)
    },
    ..Family::PLAIN
};

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    config.keys.default_to("sliding_window", 4096);
    config.drop_unused_window(false)?;
    config.plain_spec()
}
