//! Which type each tensor gets under Q4_K_M, Q5_K_M and Q6_K. The choices are `llama-quantize`'s.

use trefoil_gguf::TensorType::{self, F16, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0};
use trefoil_model::{Ffn, LayerSpec, Mixer, ModelSpec, Role};

pub(crate) struct Mix {
    /// The type of most projections.
    base: TensorType,
    layers: usize,
    /// The layers that project values, in order.
    value_layers: Vec<usize>,
    /// Attention is a small part of such a model, so more bits cost little there.
    has_eight_experts: bool,
    /// The same holds for the values of Llama's and Qwen2's 70B models.
    is_70b: bool,
}

impl Mix {
    pub(crate) fn new(base: TensorType, spec: &ModelSpec) -> Self {
        let layers = spec.layers.len();
        let has_values = |&index: &usize| {
            spec.layers[index].tensors().into_iter().any(|tensor| projects_values(tensor.role))
        };
        let has_eight = |layer: &LayerSpec| matches!(layer.ffn, Ffn::Experts(it) if it.count == 8);
        let is_grouped =
            matches!(spec.layers[0].mixer, Mixer::Attention(it) if it.kv_heads < it.heads);
        Self {
            base,
            layers,
            value_layers: (0..layers).filter(has_values).collect(),
            has_eight_experts: spec.layers.iter().any(has_eight),
            is_70b: layers == 80
                && (spec.architecture == "qwen2" || spec.architecture == "llama" && is_grouped),
        }
    }

    /// The type of an embedding or a head. Where the head is tied, every embedding is `like_head`.
    pub(crate) fn table(&self, like_head: bool, cols: usize) -> TensorType {
        fitting(if like_head { Q6_K } else { self.base }, cols)
    }

    /// The type of one of a layer's matrices, or none if it stays as it is.
    pub(crate) fn projection(
        &self,
        layer: usize,
        role: Role,
        (rows, cols): (usize, usize),
    ) -> Option<TensorType> {
        let among_values = self.value_layers.partition_point(|&other| other < layer);
        let wanted = match role {
            Role::Router | Role::SharedGate => return None,
            // To llama.cpp, one row is a vector.
            _ if rows == 1 => return None,
            _ if projects_values(role) && self.has_eight_experts => Q8_0,
            _ if projects_values(role) && is_favoured(among_values, self.value_layers.len()) => {
                Q6_K
            }
            Role::Value if self.is_70b && self.base == Q4_K => Q5_K,
            Role::Key if self.has_eight_experts => Q8_0,
            Role::Output if self.has_eight_experts && self.base == Q4_K => Q5_K,
            Role::Down | Role::ExpertDown if is_favoured(layer, self.layers) => Q6_K,
            _ => self.base,
        };
        Some(fitting(wanted, cols))
    }
}

fn projects_values(role: Role) -> bool {
    matches!(role, Role::Value | Role::DeltaQkv)
}

/// The first eighth, the last eighth, and every third between them.
fn is_favoured(index: usize, count: usize) -> bool {
    let middle = count / 8..count * 7 / 8;
    !middle.contains(&index) || (index - middle.start) % 3 == 2
}

/// `wanted`, or else a type with smaller blocks that is at least as precise.
fn fitting(wanted: TensorType, cols: usize) -> TensorType {
    let fallback = match wanted {
        Q4_K => Q5_0,
        Q5_K => Q5_1,
        _ => Q8_0,
    };
    let fits = |ty: &TensorType| ty.block().is_some_and(|(len, _)| cols.is_multiple_of(len));
    [wanted, fallback].into_iter().find(fits).unwrap_or(F16)
}
