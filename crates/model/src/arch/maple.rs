//! Maple, which is ternary: Qwen3's experts, with clamped gates. Most layers attend within a
//! window, and the others have no RoPE.

use trefoil_kernels::{Activation, CLAMP};

use super::qwen::QWEN3;
use crate::error::SpecError;
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::formats::gguf::GgufReader;
use crate::formats::pattern::{layers_of_kind, sliding_layers};
use crate::formats::write::GgufWriter;
use crate::keys::Keys;
use crate::spec::ModelSpec;

pub(super) const MAPLE: Family = Family {
    architecture: "maple",
    gguf_names: &["maple"],
    model_types: &["maple"],
    activation: Activation::ClampedSilu,
    extras: QWEN3.extras,
    has_partial_rope: true,
    from_gguf,
    to_gguf,
    from_config,
    unimplemented: &[("num_shared_experts", Some(0.0)), ("norm_topk_prob", Some(1.0))],
    ..Family::PLAIN
};

fn adjust(mut spec: ModelSpec, sliding: &[bool], window: usize) -> ModelSpec {
    spec.attentions_mut().for_each(|attention| attention.rope = None);
    spec.slide(sliding, window, 0);
    spec
}

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    let keys = &mut config.keys;
    keys.default_to("nope_on_global_attention", false);
    keys.only("nope_on_global_attention", 1.0)?;
    let sliding = layers_of_kind(keys, "sliding_attention", config.sizes.layers.value)?;
    let sliding = sliding.ok_or_else(|| keys.missing("layer_types"))?;
    let window = keys.require("sliding_window", Keys::count)?;
    let mut rope_objects = config.rope_objects()?;
    config.read_partial_rope(&mut rope_objects)?;
    let spec = config.plain_spec_with(rope_objects)?.with_experts(config.experts()?, 0);
    Ok(adjust(spec, &sliding, window))
}

fn from_gguf(gguf: &mut GgufReader) -> Result<ModelSpec, SpecError> {
    let keys = &mut gguf.keys;
    keys.only("swiglu_clamp_exp", CLAMP.into())?;
    let sliding = sliding_layers(keys, gguf.sizes.layers.value)?;
    let sliding = sliding.ok_or_else(|| keys.missing("attention.sliding_window_pattern"))?;
    let window = keys.require("attention.sliding_window", Keys::count)?;
    let spec = gguf.plain_spec()?.with_experts(gguf.experts()?, 0);
    gguf.keys.only("rope.freq_base_swa", spec.ropes[0].base)?;
    Ok(adjust(spec, &sliding, window))
}

fn to_gguf(spec: &ModelSpec, gguf: &mut GgufWriter) {
    gguf.set_windows(spec);
    gguf.set("swiglu_clamp_exp", vec![CLAMP; spec.layers.len()].into());
}
