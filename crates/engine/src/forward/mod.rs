//! The transformer. Prefill, decode, speculation and batching are all one call of [`forward`].

mod attention;
pub(crate) mod batch;
mod delta_net;
pub(crate) mod head;
mod linear;
mod norm;
mod pass;
mod rope;
mod sparse;

use trefoil_kernels::NotFinite;
use trefoil_model::Role::*;
use trefoil_model::{Attention, DeltaNet, Ffn, GatedFfn, LayerWeights, Mixer, ModelSpec, Weights};

use self::batch::BatchEntry;
use self::pass::Pass;
use self::sparse::Columns;
pub(crate) use self::sparse::DownColumns;
use crate::exec::Executor;
use crate::exec::scratch::Activations;
use crate::types::{Error, Result};

/// How a pass ended.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The executor has a hidden state for each logit row.
    Done,
    /// Nobody wanted the result any more.
    Abandoned,
}

/// Runs each entry's next tokens through the model, as one batch.
pub(crate) fn forward(
    spec: &ModelSpec,
    weights: &Weights,
    down_columns: Option<&DownColumns>,
    executor: &mut Executor,
    entries: &mut [BatchEntry],
    abandoned: &dyn Fn() -> bool,
) -> Result<Outcome> {
    let (mut pass, x) = Pass::begin(spec, executor, entries)?;
    pass.embed(&weights.embedding, &mut x.residual);
    for (index, layer) in weights.layers.iter().enumerate() {
        if abandoned() {
            return Ok(Outcome::Abandoned);
        }
        run_layer(&mut pass, x, index, layer, down_columns)
            .map_err(|NotFinite| Error::NotFinite { place: format!("layer {index}") })?;
    }
    pass.norm_in_place(&mut x.residual, &weights.final_norm)
        .map_err(|NotFinite| Error::NotFinite { place: "the final norm".to_owned() })?;
    Ok(Outcome::Done)
}

/// One layer. Below, a norm that the layer does not have is `None`, and is skipped.
fn run_layer(
    pass: &mut Pass,
    x: &mut Activations,
    index: usize,
    layer: &LayerWeights,
    down_columns: Option<&DownColumns>,
) -> Result<(), NotFinite> {
    let spec = &pass.spec.layers[index];
    match &spec.mixer {
        Mixer::Attention(attention) => self_attention(pass, x, index, attention, layer)?,
        Mixer::DeltaNet(net) => delta_net(pass, x, index, net, layer)?,
    }
    match (&spec.ffn, down_columns) {
        (_, Some(copy)) if pass.rows.len() == 1 => sparse_ffn(pass, x, copy.layer(index), layer),
        (Ffn::Gated(ffn), _) => gated_ffn(pass, x, ffn, layer),
    }
}

/// `residual += output(attention(rope(query), rope(key), value))`
fn self_attention(
    pass: &mut Pass,
    x: &mut Activations,
    index: usize,
    attention: &Attention,
    layer: &LayerWeights,
) -> Result<(), NotFinite> {
    let qkv = [&layer[Query], &layer[Key], &layer[Value]];
    pass.norm_and_quantize(&x.residual, layer.norm(AttentionNorm), qkv)?;
    pass.project(qkv, &mut x.qkv);
    pass.apply_rope(attention, layer.norm(QueryNorm), layer.norm(KeyNorm), &mut x.qkv)?;
    pass.store_kv(index, attention, &x.qkv);
    if index + 1 == pass.spec.layers.len() {
        // From a row that wants no logits, later tokens need only the keys and values.
        pass.keep_logit_rows([&mut x.residual, &mut x.qkv]);
    }
    pass.attend(index, attention, &x.qkv, &mut x.hidden);
    if attention.is_gated {
        pass.gate_heads(attention, &x.qkv, &mut x.hidden);
    }
    pass.norm_and_quantize(&x.hidden, layer.norm(AttentionSubNorm), [&layer[Output]])?;
    pass.project_and_add(&layer[Output], layer.norm(PostAttentionNorm), &mut x.residual)
}

/// `residual += output(norm(delta_rule(convolve(qkv), beta, alpha)) × silu(gate))`
fn delta_net(
    pass: &mut Pass,
    x: &mut Activations,
    index: usize,
    net: &DeltaNet,
    layer: &LayerWeights,
) -> Result<(), NotFinite> {
    let projections = [DeltaQkv, Beta, Alpha, DeltaGate].map(|role| &layer[role]);
    pass.norm_and_quantize(&x.residual, layer.norm(AttentionNorm), projections)?;
    pass.project(projections, &mut x.qkv);
    pass.recur(index, net, layer, &x.qkv, &mut x.hidden)?;
    if index + 1 == pass.spec.layers.len() {
        pass.keep_logit_rows([&mut x.residual, &mut x.hidden]);
    }
    pass.norm_and_quantize(&x.hidden, None, [&layer[DeltaOutput]])?;
    pass.project_and_add(&layer[DeltaOutput], None, &mut x.residual)
}

/// `residual += down(activation(gate) × up)`
fn gated_ffn(
    pass: &mut Pass,
    x: &mut Activations,
    ffn: &GatedFfn,
    layer: &LayerWeights,
) -> Result<(), NotFinite> {
    pass.norm_and_quantize(&x.residual, layer.norm(FfnNorm), [&layer[Gate], &layer[Up]])?;
    pass.project_gated(ffn.activation, &layer[Gate], &layer[Up], &mut x.hidden);
    pass.norm_and_quantize(&x.hidden, layer.norm(FfnSubNorm), [&layer[Down]])?;
    pass.project_and_add(&layer[Down], layer.norm(PostFfnNorm), &mut x.residual)
}

/// The same with squared ReLU for one row, reading no weights that would meet a zero.
fn sparse_ffn(
    pass: &mut Pass,
    x: &mut Activations,
    down_columns: &Columns,
    layer: &LayerWeights,
) -> Result<(), NotFinite> {
    pass.norm_and_quantize(&x.residual, layer.norm(FfnNorm), [&layer[Gate], &layer[Up]])?;
    pass.project_open_gates(&layer[Gate], &layer[Up], &mut x.hidden);
    pass.norm_and_quantize(&x.hidden, layer.norm(FfnSubNorm), [&layer[Down]])?;
    pass.project_columns_and_add(&layer[Down], down_columns, &mut x.residual);
    Ok(())
}
