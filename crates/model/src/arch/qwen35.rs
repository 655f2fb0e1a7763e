//! Qwen3.5, whose layers Qwen3.6, Qwen3.8 and Bonsai 2 share. Three in four are a Gated DeltaNet.
//! The others are Qwen3's attention with a gate, and RoPE turns only the start of each head.

use serde_json::Value;
use trefoil_kernels::Activation;

use crate::delta_net::{DeltaNet, DeltaNetSizes, HeadOrder};
use crate::error::SpecError;
use crate::family::{Family, Wrapper};
use crate::formats::config::ConfigReader;
use crate::formats::gguf::GgufReader;
use crate::formats::pattern::{all_but_every, as_flag, each_layer, layers_of_kind};
use crate::formats::sizes::Size;
use crate::formats::write::GgufWriter;
use crate::keys::{Keys, equals};
use crate::spec::{LayerSpec, Mixer, ModelSpec};
use crate::tensors::{Dim, Names, Role};

/// Unless a key says otherwise, every fourth layer has attention.
const PERIOD: usize = 4;

pub(super) const QWEN35: Family = Family {
    architecture: "qwen35",
    gguf_names: &["qwen35"],
    model_types: &["qwen3_5_text"],
    extras: &[Role::QueryNorm, Role::KeyNorm],
    renamed: &[(
        Role::FfnNorm,
        Names { gguf: "post_attention_norm", safetensors: &["post_attention_layernorm"] },
    )],
    has_partial_rope: true,
    may_be_rotated: true,
    from_gguf,
    to_gguf,
    from_config,
    config_defaults: &[
        ("num_hidden_layers", 32.0),
        ("hidden_size", 4096.0),
        ("intermediate_size", 12288.0),
        ("num_attention_heads", 16.0),
        ("num_key_value_heads", 4.0),
        ("head_dim", 256.0),
        ("max_position_embeddings", 32768.0),
        ("rms_norm_eps", 1e-6),
        ("partial_rotary_factor", 0.25),
        ("linear_conv_kernel_dim", 4.0),
        ("linear_key_head_dim", 128.0),
        ("linear_value_head_dim", 128.0),
        ("linear_num_key_heads", 16.0),
        ("linear_num_value_heads", 32.0),
    ],
    stores_gains_minus_one: true,
    wrapper: Some(WRAPPER),
    ..Family::PLAIN
};

pub(super) const WRAPPER: Wrapper = Wrapper {
    model_type: "qwen3_5",
    // Some fine-tuning tools save a model with its prefix three times over.
    prefixes: &[
        ("model.language_model.language_model.language_model.", "model."),
        ("model.language_model.", "model."),
    ],
    skipped: &["visual.", "language_model.visual.", "mtp."],
};

/// Turns a plain spec into Qwen3.5's. `recurrent` has a flag for each layer.
fn adjust(mut spec: ModelSpec, net: DeltaNet, recurrent: &[bool]) -> Result<ModelSpec, SpecError> {
    spec.attentions_mut().for_each(|attention| attention.is_gated = true);
    for (layer, _) in spec.layers.iter_mut().zip(recurrent).filter(|&(_, &recurs)| recurs) {
        layer.mixer = Mixer::DeltaNet(net);
        layer.extras = &[];
    }
    // transformers would give the convolution another activation too.
    if spec.layers[0].main_ffn().activation != Activation::Silu {
        return Err(SpecError::Inconsistent("its activation must be silu".to_owned()));
    }
    Ok(spec)
}

/// Takes a key that we support only where it says that values are as long as keys.
fn take_value_size(keys: &mut Keys, key: &str, size: usize, origin: &str) -> Result<(), SpecError> {
    let wanted = format!("{size} ({origin})");
    keys.take_as(key, &wanted, |value| equals(value, size as f64).then_some(())).map(drop)
}

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    config.read_attention_bias()?;
    let mut rope_objects = config.rope_objects()?;
    config.read_partial_rope(&mut rope_objects)?;
    let ConfigReader { keys, sizes, .. } = config;
    let is_silu = |name: &Value| (name == "silu" || name == "swish").then_some(());
    keys.take_as("output_gate_type", "silu or swish", is_silu)?;

    for keys in rope_objects.iter_mut().flatten() {
        // These share the pairs among an image's axes. Text has one position on all of them.
        keys.take("mrope_section");
        keys.take("mrope_interleaved");
    }

    let net_sizes = sizes.delta_net.insert(DeltaNetSizes {
        key_heads: keys.require("linear_num_key_heads", Size::read)?,
        value_heads: keys.require("linear_num_value_heads", Size::read)?,
        head_size: keys.require("linear_key_head_dim", Size::read)?,
        taps: keys.require("linear_conv_kernel_dim", Size::read)?,
    });
    let net = net_sizes.spec(HeadOrder::Grouped)?;
    take_value_size(keys, "linear_value_head_dim", net.head_size, &net_sizes.head_size.origin)?;

    let count = sizes.layers.value;
    let period = keys.count("full_attention_interval")?.unwrap_or(PERIOD);
    let listed = layers_of_kind(keys, "linear_attention", count)?;
    let recurrent = listed.unwrap_or_else(|| all_but_every(period, count));
    adjust(config.plain_spec_with(rope_objects)?, net, &recurrent)
}

fn from_gguf(gguf: &mut GgufReader) -> Result<ModelSpec, SpecError> {
    let GgufReader { keys, sizes, .. } = gguf;
    let net_sizes = sizes.delta_net.insert(DeltaNetSizes {
        key_heads: keys.require("ssm.group_count", Size::read)?,
        value_heads: keys.require("ssm.time_step_rank", Size::read)?,
        head_size: keys.require("ssm.state_size", Size::read)?,
        taps: keys.require("ssm.conv_kernel", Size::read)?,
    });
    let net = net_sizes.spec(HeadOrder::Tiled)?;
    let origin = net_sizes.origin(Dim::Values);
    take_value_size(keys, "ssm.inner_size", net.value_width(), &origin)?;

    // The count of blocks, and so the list of flags, includes those for multi-token prediction.
    let blocks = sizes.layers.value;
    let period = keys.count("full_attention_interval")?.unwrap_or(PERIOD);
    let wanted = format!("a list of {blocks} flags");
    let listed = keys
        .take_as("attention.recurrent_layers", &wanted, |list| each_layer(list, blocks, as_flag))?;
    let recurrent = listed.unwrap_or_else(|| all_but_every(period, blocks));
    let wanted = format!("fewer than the {blocks} blocks");
    let mtp_blocks = keys.take_as("nextn_predict_layers", &wanted, |value| {
        usize::try_from(value.as_u64()?).ok().filter(|&count| count < blocks)
    })?;
    if let Some(count @ 1..) = mtp_blocks {
        sizes.mtp_blocks = count;
        sizes.layers.value -= count;
        sizes.layers.origin += " - nextn_predict_layers";
    }
    adjust(gguf.plain_spec()?, net, &recurrent)
}

fn to_gguf(spec: &ModelSpec, gguf: &mut GgufWriter) {
    // llama.cpp wants each of an image's three axes to have its share of the pairs, in turns.
    let pairs = spec.ropes[0].frequencies.len() as i32;
    let sections = vec![(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0];
    gguf.set("rope.dimension_sections", sections.into());

    let Some(net) = spec.layers.iter().find_map(LayerSpec::delta_net) else {
        gguf.lacks = Some("no recurrent layer");
        return;
    };
    let sizes = [
        ("ssm.conv_kernel", net.taps),
        ("ssm.state_size", net.head_size),
        ("ssm.group_count", net.key_heads),
        ("ssm.time_step_rank", net.value_heads),
        ("ssm.inner_size", net.value_width()),
    ];
    for (key, size) in sizes {
        gguf.set_size(key, size);
    }
    let recurrent: Vec<_> = spec.layers.iter().map(|layer| layer.delta_net().is_some()).collect();
    // Older builds of llama.cpp know only the interval.
    let period = recurrent.iter().position(|recurs| !recurs).map_or(PERIOD, |first| first + 1);
    match recurrent == all_but_every(period, recurrent.len()) {
        true => gguf.set_size("full_attention_interval", period),
        false => gguf.set("attention.recurrent_layers", recurrent.into()),
    }
}
