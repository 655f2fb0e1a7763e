//! What one token costs in each layer. A receipt states this, so that its counts can be checked
//! without the model, and without knowing the model's family.

use serde::{Deserialize, Serialize};
use trefoil_model::{Kind, LayerSpec, Mixer, ModelSpec, Weights};

/// A run of consecutive layers that cost the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayerRun {
    pub(crate) count: u64,
    #[serde(flatten)]
    pub(crate) cost: LayerCost,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayerCost {
    /// The projections before the keys and values are stored, or the recurrence runs.
    pub(crate) qkv: Products,
    /// The others. In the last layer that keeps anything of a token, only rows that want logits
    /// reach these, or attention, or any later layer.
    pub(crate) rest: Products,
    #[serde(flatten)]
    pub(crate) mixer: MixerCost,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MixerCost {
    Attention(AttentionCost),
    /// For each row, in the last layer too.
    Recurrence {
        macs: u64,
    },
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
    /// Whether it reads an earlier layer's keys and values, and so keeps nothing of a token.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) shared: bool,
    /// Whether a row sees later positions too, as far as the window lets it see earlier ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) bidirectional: bool,
}

impl Products {
    /// The projections that follow pooling.
    pub(crate) fn after_pooling(weights: &Weights) -> Self {
        let sizes = weights.pooled.values().map(|it| (it.weight.rows() * it.weight.cols()) as u64);
        Self { calls: weights.pooled.len() as u64, macs: sizes.sum() }
    }
}

impl LayerRun {
    /// Every layer of a model, from the table of tensors.
    pub(crate) fn all_of(spec: &ModelSpec) -> Vec<Self> {
        let mut costs: Vec<_> = spec.layers.iter().map(|it| LayerCost::of(spec, it)).collect();
        if let rows @ 1.. = spec.own_embeddings_width() {
            // One projection serves all the layers, and comes before the first.
            costs[0].qkv.calls += 1;
            costs[0].qkv.macs += (rows * spec.width) as u64;
        }
        let runs = costs.chunk_by(PartialEq::eq);
        runs.map(|run| Self { count: run.len() as u64, cost: run[0] }).collect()
    }
}

impl LayerCost {
    fn of(spec: &ModelSpec, layer: &LayerSpec) -> Self {
        let mut qkv = Products::default();
        let mut rest = Products::default();
        for tensor in layer.tensors() {
            let (rows, cols, matrices) = match (tensor.kind, layer.experts()) {
                (Kind::Projection { rows, cols }, _) => (rows, cols, 1),
                (Kind::Stack { rows, cols }, Some(experts)) => (rows, cols, experts.used),
                _ => continue,
            };
            let products = if tensor.role.feeds_mixer() { &mut qkv } else { &mut rest };
            products.calls += 1;
            products.macs += (matrices * spec.size(layer, rows) * spec.size(layer, cols)) as u64;
        }
        let mixer = match layer.mixer {
            Mixer::Attention(attention) => MixerCost::Attention(AttentionCost {
                // Once for the scores, and once for the weighted values.
                macs: 2 * (attention.heads * attention.head_size) as u64,
                window: attention.window.map(|window| window as u64),
                shared: layer.shares_kv(),
                bidirectional: !attention.is_causal,
            }),
            Mixer::DeltaNet(net) => MixerCost::Recurrence { macs: net.recurrence_macs() as u64 },
            Mixer::ShortConv { taps } => MixerCost::Recurrence { macs: (taps * spec.width) as u64 },
        };
        Self { qkv, rest, mixer }
    }

    pub(crate) fn attention(&self) -> Option<AttentionCost> {
        if let MixerCost::Attention(cost) = self.mixer { Some(cost) } else { None }
    }

    /// The multiply-adds of a row in its recurrence, if it has one.
    pub(crate) fn recurrence(&self) -> Option<u64> {
        if let MixerCost::Recurrence { macs } = self.mixer { Some(macs) } else { None }
    }
}
