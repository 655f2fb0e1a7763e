//! What one token costs in each layer. A receipt states this, so that its counts can be checked
//! without the model, and without knowing the model's family.

use serde::{Deserialize, Serialize};
use trefoil_model::{Kind, LayerSpec, Mixer, ModelSpec};

/// A run of consecutive layers that cost the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayerRun {
    pub(crate) count: u64,
    #[serde(flatten)]
    pub(crate) cost: LayerCost,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayerCost {
    /// The projections before the keys and values are stored.
    pub(crate) qkv: Products,
    /// The others. In the last layer, only rows that want logits reach these, or attention.
    pub(crate) rest: Products,
    pub(crate) attention: AttentionCost,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Products {
    /// In each pass.
    pub(crate) calls: u64,
    /// For each row.
    pub(crate) macs: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AttentionCost {
    /// For each position that a row sees.
    pub(crate) macs: u64,
    pub(crate) window: Option<u64>,
}

impl LayerRun {
    /// Every layer of a model, from the table of tensors.
    pub(crate) fn all_of(spec: &ModelSpec) -> Vec<Self> {
        let costs: Vec<_> = spec.layers.iter().map(|layer| LayerCost::of(spec, layer)).collect();
        let runs = costs.chunk_by(PartialEq::eq);
        runs.map(|run| Self { count: run.len() as u64, cost: run[0] }).collect()
    }
}

impl LayerCost {
    fn of(spec: &ModelSpec, layer: &LayerSpec) -> Self {
        let mut qkv = Products::default();
        let mut rest = Products::default();
        for tensor in layer.tensors() {
            if let Kind::Projection { rows, cols } = tensor.kind {
                let products = if tensor.role.is_qkv() { &mut qkv } else { &mut rest };
                products.calls += 1;
                products.macs += (spec.size(layer, rows) * spec.size(layer, cols)) as u64;
            }
        }
        let Mixer::Attention(attention) = layer.mixer;
        let attention = AttentionCost {
            // Once for the scores, and once for the weighted values.
            macs: 2 * (attention.heads * attention.head_size) as u64,
            window: attention.window.map(|window| window as u64),
        };
        Self { qkv, rest, attention }
    }
}
