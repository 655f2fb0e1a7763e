//! The spec of a model whose layers are all Llama's block, which families then adjust.

use serde_json::Value;
use trefoil_kernels::{Activation, InputFormat};

use super::sizes::Sizes;
use crate::error::SpecError;
use crate::keys::Keys;
use crate::rope::Rope;
use crate::spec::{Attention, Ffn, GatedFfn, LayerSpec, Mixer, ModelSpec};
use crate::tensors::Role;

/// What keys call each activation. The first of its names is the one that we write.
const ACTIVATIONS: [(&str, Activation); 5] = [
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
    ("swiglu", Activation::Silu),
    ("relu2", Activation::SquaredRelu),
    ("gelu_pytorch_tanh", Activation::GeluTanh),
];

/// What a family adds to a file's sizes to make a spec.
#[derive(Clone, Copy)]
pub(crate) struct Blueprint {
    pub(crate) architecture: &'static str,
    pub(crate) activation: Activation,
    pub(crate) extra_norms: &'static [Role],
}

impl Blueprint {
    /// Takes the key that may name another activation.
    pub(super) fn read_activation(&mut self, keys: &mut Keys, key: &str) -> Result<(), SpecError> {
        let Some(name) = keys.string(key)? else { return Ok(()) };
        let Some(&(_, activation)) = ACTIVATIONS.iter().find(|(known, _)| *known == name) else {
            let supported = ACTIVATIONS.map(|(name, _)| name).join(", ");
            return Err(SpecError::unsupported(&keys.full_name(key), &name, &supported));
        };
        self.activation = activation;
        Ok(())
    }

    /// Layers that are all alike, with full attention.
    pub(super) fn spec(&self, sizes: &Sizes, rope: Rope) -> ModelSpec {
        let attention = Attention {
            heads: sizes.heads.value,
            kv_heads: sizes.kv_heads.value,
            head_size: sizes.head_size.value,
            window: None,
            rope: 0,
            score_scale: Attention::scale_for(sizes.head_size.value as f32),
            is_gated: false,
        };
        let layer = LayerSpec {
            mixer: Mixer::Attention(attention),
            ffn: Ffn::Gated(GatedFfn { width: sizes.ffn_width.value, activation: self.activation }),
            extra_norms: self.extra_norms,
        };
        ModelSpec {
            architecture: self.architecture,
            width: sizes.width.value,
            context: sizes.context,
            norm_epsilon: sizes.norm_epsilon,
            embedding_scale: 1.0,
            final_gains_even_out: false,
            block_input: InputFormat::Int8Blocks,
            ropes: vec![rope],
            hadamard: None,
            layers: vec![layer; sizes.layers.value],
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
