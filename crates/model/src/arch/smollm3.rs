//! SmolLM3: Llama's block, but some layers have no RoPE.

use super::llama::{self, LLAMA};
use crate::error::SpecError;
use crate::family::Family;
use crate::formats::pattern::{all_but_every, as_flag, each_layer};
use crate::keys::Keys;
use crate::spec::ModelSpec;

/// Unless a key says otherwise, every fourth layer has none.
const PERIOD: usize = 4;
const GGUF_KEY: &str = "attention.rope_pattern";

pub(super) const SMOLLM3: Family = Family {
    architecture: "smollm3",
    gguf_names: &["smollm3"],
    model_types: &["smollm3"],
    may_be_rotated: false,
    from_gguf: |gguf| adjust(gguf.plain_spec()?, &mut gguf.keys, GGUF_KEY, PERIOD),
    to_gguf: |spec, gguf| {
        let flags: Vec<_> = spec.attentions().map(|it| it.rope.is_some()).collect();
        if flags != all_but_every(PERIOD, flags.len()) {
            gguf.set(GGUF_KEY, flags.into());
            let note = "llama.cpp ignores this model's no_rope_layers, and would answer wrongly.";
            gguf.notes.push(note.into());
        }
    },
    from_config: |config| {
        config.keys.default_to("use_sliding_window", false);
        let period = config.keys.count("no_rope_layer_interval")?.unwrap_or(PERIOD);
        adjust(llama::from_config(config)?, &mut config.keys, "no_rope_layers", period)
    },
    config_defaults: &[("num_key_value_heads", 4.0), ("rope_theta", 2e6)],
    ..LLAMA
};

/// `key` flags the layers that do have a RoPE, whatever its name suggests.
fn adjust(
    mut spec: ModelSpec,
    keys: &mut Keys,
    key: &str,
    period: usize,
) -> Result<ModelSpec, SpecError> {
    let count = spec.layers.len();
    let wanted = format!("a list of {count} flags");
    let listed = keys.take_as(key, &wanted, |list| each_layer(list, count, as_flag))?;
    let flags = listed.unwrap_or_else(|| all_but_every(period, count));
    spec.attentions_mut().zip(flags).for_each(|(it, has_rope)| it.rope = has_rope.then_some(0));
    Ok(spec)
}
