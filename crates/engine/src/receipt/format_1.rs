//! What format 1 leaves unsaid. These are the first release's rules, and must never change.

use trefoil_kernels::InputFormat;
use trefoil_model::Weights;

use crate::types::receipt::{AttentionCost, LayerCost, LayerRun, MixerCost, Products};
use crate::types::{Shape, TernaryKernel};

/// Every layer was Llama's block, with full attention.
pub(super) fn layers(shape: &Shape) -> Vec<LayerRun> {
    let Shape { layers, width, ffn_width, heads, kv_heads, head_size, .. } = *shape;
    // The sizes come from a file, so they may be anything. Saturated, they fit no real count.
    let product = |factors: &[usize]| {
        factors.iter().fold(1u64, |product, &factor| product.saturating_mul(factor as u64))
    };
    let query = product(&[width, heads, head_size]);
    let keys_and_values = product(&[2, width, kv_heads, head_size]);
    let cost = LayerCost {
        qkv: Products { calls: 3, macs: query.saturating_add(keys_and_values) },
        rest: Products { calls: 4, macs: query.saturating_add(product(&[3, width, ffn_width])) },
        mixer: MixerCost::Attention(AttentionCost {
            macs: product(&[2, heads, head_size]),
            window: None,
            shared: false,
            bidirectional: false,
        }),
    };
    vec![LayerRun { count: layers as u64, cost }]
}

/// The `kernel` option went unrecorded. It shows in the kernels that ran, beside the file's layouts.
pub(super) fn kernel(ids: &[String], stored: &Weights) -> TernaryKernel {
    let ran = |layout: &str| ids.iter().any(|id| id.starts_with(&format!("{layout}_")));
    let is_stored = |layout| stored.matrices().any(|matrix| matrix.layout().name() == layout);
    let block_type_was_replaced = stored.projections().any(|(_, weight)| {
        weight.input_format() == InputFormat::Int8Blocks && !ran(weight.layout().name())
    });
    let was_forced = |layout| ran(layout) && (block_type_was_replaced || !is_stored(layout));
    [TernaryKernel::I2s, TernaryKernel::Tl1, TernaryKernel::Tl2]
        .into_iter()
        .find(|kernel| kernel.layout().is_some_and(was_forced))
        .unwrap_or(TernaryKernel::Auto)
}
