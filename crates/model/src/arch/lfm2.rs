//! Liquid's LFM2 and LFM2.5. Most layers mix tokens with a short convolution, and the others with
//! Qwen3's attention. In the models with experts, the first layers are dense.

use super::qwen::QWEN3;
use crate::delta_net::DeltaNet;
use crate::error::SpecError;
use crate::experts::{Experts, Routing};
use crate::family::Family;
use crate::formats::config::ConfigReader;
use crate::formats::gguf::GgufReader;
use crate::formats::pattern::layers_of_kind;
use crate::formats::sizes::{Size, Sizes};
use crate::formats::write::GgufWriter;
use crate::keys::MAX_DIMENSION;
use crate::spec::{Mixer, ModelSpec};
use crate::tensors::Names;

/// What GGUF's `expert_gating_func` calls a sigmoid.
const SIGMOID: u32 = 2;

pub(super) const LFM2: Family = Family {
    architecture: "lfm2",
    gguf_names: &["lfm2"],
    model_types: &["lfm2"],
    extras: QWEN3.extras,
    final_norm: Names { gguf: "token_embd_norm", safetensors: &["model.embedding_norm"] },
    from_gguf,
    to_gguf,
    from_config: |config| {
        adjust_ffn_width(config)?;
        from_config(config)
    },
    config_aliases: &[
        ("norm_eps", "rms_norm_eps"),
        ("block_ff_dim", "intermediate_size"),
        ("tie_embedding", "tie_word_embeddings"),
    ],
    config_defaults: &[
        ("num_key_value_heads", 8.0),
        ("rms_norm_eps", 1e-5),
        ("rope_theta", 1e6),
        ("conv_L_cache", 3.0),
    ],
    unimplemented: &[("conv_bias", Some(0.0))],
    ..Family::PLAIN
};

pub(super) const LFM2_MOE: Family = Family {
    architecture: "lfm2moe",
    gguf_names: &["lfm2moe"],
    model_types: &["lfm2_moe"],
    from_gguf: |gguf| {
        gguf.keys.only("expert_gating_func", SIGMOID.into())?;
        let dense = gguf.keys.count_or_zero("leading_dense_block_count")?;
        Ok(with_experts(from_gguf(gguf)?, gguf.experts()?, dense))
    },
    to_gguf: |spec, gguf| {
        to_gguf(spec, gguf);
        let Some(dense) = spec.layers.iter().position(|layer| layer.experts().is_some()) else {
            // An `lfm2moe` file must describe its experts.
            gguf.architecture = LFM2.architecture;
            return;
        };
        gguf.set_size("leading_dense_block_count", dense);
        gguf.set_size("feed_forward_length", spec.first_parts().1.width);
        gguf.set("expert_gating_func", SIGMOID.into());
    },
    from_config: |config| {
        config.keys.default_to("num_dense_layers", 2);
        let dense = config.keys.count_or_zero("num_dense_layers")?;
        Ok(with_experts(from_config(config)?, config.experts()?, dense))
    },
    unimplemented: &[
        ("conv_bias", Some(0.0)),
        ("use_expert_bias", Some(1.0)),
        ("norm_topk_prob", Some(1.0)),
        ("routed_scaling_factor", Some(1.0)),
    ],
    experts_module: "feed_forward.experts",
    ..LFM2
};

fn with_experts(spec: ModelSpec, experts: Experts, dense: Option<usize>) -> ModelSpec {
    spec.with_experts(Experts { routing: Routing::Sigmoid, ..experts }, dense.unwrap_or(0))
}

/// Gives the flagged layers a convolution of so many `taps`.
fn convolve(
    mut spec: ModelSpec,
    flags: &[bool],
    taps: Size,
    sizes: &mut Sizes,
) -> Result<ModelSpec, SpecError> {
    taps.at_most(DeltaNet::MAX_TAPS)?;
    for (layer, _) in spec.layers.iter_mut().zip(flags).filter(|&(_, &convolves)| convolves) {
        layer.mixer = Mixer::ShortConv { taps: taps.value };
        layer.extras = &[];
    }
    sizes.taps = Some(taps);
    Ok(spec)
}

/// The width in the file is not yet the real one.
fn adjust_ffn_width(ConfigReader { keys, sizes, .. }: &mut ConfigReader) -> Result<(), SpecError> {
    if keys.flag("block_auto_adjust_ff_dim")? == Some(false) {
        return Ok(());
    }
    let Size { value, origin } = &mut sizes.ffn_width;
    *origin += ", after block_auto_adjust_ff_dim,";
    *value = 2 * *value / 3;
    keys.default_to("block_ffn_dim_multiplier", 1);
    if let Some(factor) = keys.positive("block_ffn_dim_multiplier")? {
        let step = keys.count("block_multiple_of")?.unwrap_or(256);
        *value = ((factor * *value as f64) as usize).min(MAX_DIMENSION).next_multiple_of(step);
    }
    Ok(())
}

fn from_config(config: &mut ConfigReader) -> Result<ModelSpec, SpecError> {
    let keys = &mut config.keys;
    let count = config.sizes.layers.value;
    let by_number = keys.take_as("full_attn_idxs", "a list of layers", |list| {
        let list = list.as_array()?;
        Some((0..count).map(|index| !list.contains(&index.into())).collect())
    })?;
    let flags = layers_of_kind(keys, "conv", count)?.or(by_number).unwrap_or_default();
    let taps = keys.require("conv_L_cache", Size::read)?;
    convolve(config.plain_spec()?, &flags, taps, &mut config.sizes)
}

fn from_gguf(gguf: &mut GgufReader) -> Result<ModelSpec, SpecError> {
    let mut spec = gguf.plain_spec()?;
    let window = gguf.keys.count_or_zero("attention.sliding_window")?;
    spec.attentions_mut().for_each(|attention| attention.window = window);
    let flags: Vec<_> = gguf.sizes.kv_head_counts.iter().map(|&heads| heads == 0).collect();
    convolve(spec, &flags, gguf.keys.require("shortconv.l_cache", Size::read)?, &mut gguf.sizes)
}

fn to_gguf(spec: &ModelSpec, gguf: &mut GgufWriter) {
    let taps = spec.layers.iter().find_map(|layer| match layer.mixer {
        Mixer::ShortConv { taps } => Some(taps),
        _ => None,
    });
    gguf.set_size("shortconv.l_cache", taps.unwrap_or(3));
    if let Some(window) = spec.first_parts().0.window {
        gguf.set_size("attention.sliding_window", window);
    }
}
