//! The spec of a model whose layers are all Llama's block, which families then adjust.

use serde_json::Value;
use trefoil_kernels::Activation;

use super::sizes::Sizes;
use crate::error::SpecError;
use crate::keys::{Keys, MAX_DIMENSION};
use crate::rope::Rope;
use crate::spec::{Attention, DenseFfn, Ffn, LayerSpec, Mixer, ModelSpec};
use crate::tensors::Role;

/// What keys call each activation. The first of its names is the one that we write.
const ACTIVATIONS: [(&str, Activation); 6] = [
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
    ("swiglu", Activation::Silu),
    ("relu2", Activation::SquaredRelu),
    ("gelu", Activation::Gelu),
    ("gelu_pytorch_tanh", Activation::GeluTanh),
];

/// What a family adds to a file's sizes to make a spec.
#[derive(Clone, Copy)]
pub(crate) struct Blueprint {
    pub(crate) architecture: &'static str,
    pub(crate) activation: Activation,
    pub(crate) extras: &'static [Role],
}

impl Blueprint {
    /// Whether its norms are BERT's, whose epsilon has a key of its own.
    pub(super) fn has_layer_norms(&self) -> bool {
        self.extras.contains(&Role::LayerOutputNorm)
    }

    /// Takes the key that may name another activation.
    pub(super) fn read_activation(&mut self, keys: &mut Keys, key: &str) -> Result<(), SpecError> {
        let Some(name) = keys.string(key)? else { return Ok(()) };
        // A family that clamps SiLU still names it plainly, and has no other activation.
        let is_clamped =
            matches!(self.activation, Activation::ClampedSilu | Activation::ClampedSwish);
        let choices = ACTIVATIONS.iter().filter(|(_, it)| !is_clamped || *it == Activation::Silu);
        let Some(&(_, activation)) = choices.clone().find(|(known, _)| *known == name) else {
            let supported: Vec<_> = choices.map(|&(name, _)| name).collect();
            return Err(SpecError::unsupported(&keys.full_name(key), &name, &supported.join(", ")));
        };
        if !is_clamped {
            self.activation = activation;
        }
        Ok(())
    }

    /// Layers that are all alike, with full attention.
    pub(super) fn spec(&self, sizes: &Sizes, rope: Rope) -> ModelSpec {
        let attention = Attention {
            heads: sizes.heads.value,
            kv_heads: sizes.kv_heads.value,
            head_size: sizes.head_size.value,
            is_causal: true,
            window: None,
            rope: Some(0),
            score_scale: Attention::scale_for(sizes.head_size.value as f32),
            is_gated: false,
            norms_values: false,
            kv_layer: None,
            temperature: None,
        };
        let layer = |index: usize| {
            let kv_heads = sizes.kv_head_counts.get(index).copied().unwrap_or(attention.kv_heads);
            let width = sizes.ffn_widths.get(index).copied().unwrap_or(sizes.ffn_width.value);
            LayerSpec {
                mixer: Mixer::Attention(Attention { kv_heads, ..attention }),
                ffn: Ffn::Gated(DenseFfn { width, activation: self.activation }),
                extras: self.extras,
                own_embedding: None,
            }
        };
        // Some models leave their context as it was before YaRN stretched it.
        let stretched = rope.scaling.stretched_context().unwrap_or(0);
        ModelSpec {
            architecture: self.architecture,
            generates: true,
            pooling: None,
            width: sizes.width.value,
            context: sizes.context.max(stretched.min(MAX_DIMENSION)),
            norm_epsilon: sizes.norm_epsilon,
            embedding_scale: 1.0,
            residual_scale: 1.0,
            logit_divisor: 1.0,
            logit_cap: None,
            final_gains_even_out: false,
            ropes: vec![rope],
            hadamard: None,
            layers: (0..sizes.layers.value).map(layer).collect(),
        }
    }
}

pub(super) fn activation_name(activation: Activation) -> &'static str {
    let row = ACTIVATIONS.iter().find(|(_, known)| *known == activation);
    row.expect("a feed-forward network's activation has a name").0
}

/// Whether a sliding window of this size hides nothing within the context.
pub(super) fn window_is_open(window: &Value, context: usize) -> bool {
    window.as_u64().is_some_and(|window| window == 0 || window >= context as u64)
}
