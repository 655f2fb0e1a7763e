//! The transformer. Prefill, decode, speculation, batching and embedding are all one call of [`forward`].

mod attention;
pub(crate) mod batch;
mod delta_net;
mod experts;
pub(crate) mod head;
mod linear;
mod norm;
mod own_embedding;
mod pass;
pub(crate) mod pooling;
mod rope;
mod routing;
mod short_conv;
mod sparse;

use trefoil_kernels::NotFinite;
use trefoil_model::Role::{self, *};
use trefoil_model::{
    Attention, DeltaNet, DenseFfn, Experts, Ffn, LayerWeights, Mixer, ModelSpec, SharedFfn, Weights,
};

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
    let in_embedding = |NotFinite| Error::NotFinite { place: "the embedding".to_owned() };
    if let Some(own) = &weights.encoder_embeddings {
        pass.add_encoder_embeddings(own, &mut x.residual).map_err(in_embedding)?;
    }
    if let Some(own) = &weights.own_embeddings {
        pass.embed_for_layers(own, &x.residual, &mut x.own_embeddings).map_err(in_embedding)?;
    }
    for (index, layer) in weights.layers.iter().enumerate() {
        if abandoned() {
            return Ok(Outcome::Abandoned);
        }
        run_layer(&mut pass, x, index, layer, down_columns)
            .map_err(|NotFinite| Error::NotFinite { place: format!("layer {index}") })?;
    }
    if let Some(gains) = &weights.final_norm {
        pass.norm_in_place(&mut x.residual, gains)
            .map_err(|NotFinite| Error::NotFinite { place: "the final norm".to_owned() })?;
    }
    if spec.logit_divisor != 1.0 {
        // The head is linear, and its input is the shorter to divide.
        x.residual.iter_mut().for_each(|value| *value /= spec.logit_divisor);
    }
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
        Mixer::ShortConv { .. } => short_conv(pass, x, index, layer)?,
    }
    norm_residual(pass, x, layer, AttentionOutputNorm)?;
    match (&spec.ffn, down_columns) {
        (_, Some(copy)) if pass.rows.len() == 1 => sparse_ffn(pass, x, copy.layer(index), layer)?,
        (Ffn::Gated(ffn), _) => gated_ffn(pass, x, ffn, layer)?,
        (Ffn::Plain(ffn), _) => plain_ffn(pass, x, ffn, layer)?,
        (Ffn::Experts(experts), _) => mixture(pass, x, experts, layer)?,
    }
    norm_residual(pass, x, layer, LayerOutputNorm)?;
    if spec.own_embedding.is_some() {
        own_embedding(pass, x, index, spec.main_ffn(), layer)?;
    }
    if let Some(&[scale]) = layer.vector(LayerScale) {
        pass.pool.chunks(&mut x.residual, pass.spec.width, |_, row, _| {
            row.iter_mut().for_each(|value| *value *= scale);
        });
    }
    Ok(())
}

/// `residual = layer_norm(residual)`
fn norm_residual(
    pass: &mut Pass,
    x: &mut Activations,
    layer: &LayerWeights,
    role: Role,
) -> Result<(), NotFinite> {
    let Some((gains, bias)) = layer.norm(role).zip(layer.vector(role)) else { return Ok(()) };
    pass.layer_norm_in_place(&mut x.residual, gains, bias)
}

/// `residual += output(attention(rope(query), rope(key), value))`
fn self_attention(
    pass: &mut Pass,
    x: &mut Activations,
    index: usize,
    attention: &Attention,
    layer: &LayerWeights,
) -> Result<(), NotFinite> {
    let norm = layer.norm(AttentionNorm);
    if attention.kv_layer.is_none() {
        let qkv = [&layer[Query], &layer[Key], &layer[Value]];
        pass.norm_and_quantize(&x.residual, norm, qkv)?;
        pass.project(qkv, &mut x.qkv);
    } else {
        pass.norm_and_quantize(&x.residual, norm, [&layer[Query]])?;
        pass.project([&layer[Query]], &mut x.qkv);
    }
    pass.apply_rope(attention, layer.norm(QueryNorm), layer.norm(KeyNorm), &mut x.qkv)?;
    if attention.kv_layer.is_none() {
        pass.store_kv(index, attention, &x.qkv);
    }
    pass.keep_logit_rows_after(index, [&mut x.residual, &mut x.qkv]);
    pass.attend(index, attention, layer.vector(Sinks), &x.qkv, &mut x.hidden);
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
    pass.keep_logit_rows_after(index, [&mut x.residual, &mut x.hidden]);
    pass.norm_and_quantize(&x.hidden, None, [&layer[DeltaOutput]])?;
    pass.project_and_add(&layer[DeltaOutput], None, &mut x.residual)
}

/// `residual += output(c × convolve(b × x))`
fn short_conv(
    pass: &mut Pass,
    x: &mut Activations,
    index: usize,
    layer: &LayerWeights,
) -> Result<(), NotFinite> {
    pass.norm_and_quantize(&x.residual, layer.norm(AttentionNorm), [&layer[ConvInput]])?;
    pass.project([&layer[ConvInput]], &mut x.qkv);
    pass.convolve(index, &layer.vectors[&ConvFilter], &mut x.qkv, &mut x.hidden);
    pass.keep_logit_rows_after(index, [&mut x.residual, &mut x.hidden]);
    pass.norm_and_quantize(&x.hidden, None, [&layer[ConvOutput]])?;
    pass.project_and_add(&layer[ConvOutput], None, &mut x.residual)
}

/// `residual += down(activation(gate) × up)`
fn gated_ffn(
    pass: &mut Pass,
    x: &mut Activations,
    ffn: &DenseFfn,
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

/// `residual += down(activation(up))`
fn plain_ffn(
    pass: &mut Pass,
    x: &mut Activations,
    ffn: &DenseFfn,
    layer: &LayerWeights,
) -> Result<(), NotFinite> {
    pass.norm_and_quantize(&x.residual, layer.norm(FfnNorm), [&layer[Up]])?;
    pass.project_and_activate(ffn.activation, &layer[Up], &mut x.hidden);
    pass.norm_and_quantize(&x.hidden, None, [&layer[Down]])?;
    pass.project_and_add(&layer[Down], None, &mut x.residual)
}

/// `residual += Σ weight × expert`, over the router's choices, with any shared network's result.
fn mixture(
    pass: &mut Pass,
    x: &mut Activations,
    experts: &Experts,
    layer: &LayerWeights,
) -> Result<(), NotFinite> {
    let norm = layer.norm(FfnNorm);
    pass.norm_and_quantize(&x.residual, layer.vector(RouterNorm).or(norm), [&layer[Router]])?;
    pass.project([&layer[Router]], &mut x.qkv);
    pass.route(experts, layer, &x.qkv)?;
    let first_expert = [ExpertGate, ExpertUp].map(|role| &layer.experts[&role][0]);
    pass.norm_and_quantize(&x.residual, layer.norm(ExpertsNorm).or(norm), first_expert)?;
    pass.run_experts(experts, layer, &mut x.mixed)?;

    if let Some(SharedFfn::Gated(ffn) | SharedFfn::Normed(ffn)) = experts.shared {
        pass.norm_and_quantize(&x.residual, norm, [&layer[Gate], &layer[Up]])?;
        pass.project_gated(ffn.activation, &layer[Gate], &layer[Up], &mut x.hidden);
        pass.norm_and_quantize(&x.hidden, None, [&layer[Down]])?;
        pass.project([&layer[Down]], &mut x.hidden);
    }
    match experts.shared {
        None => {}
        Some(SharedFfn::Gated(_)) => {
            pass.norm_and_quantize(&x.residual, norm, [&layer[SharedGate]])?;
            pass.project([&layer[SharedGate]], &mut x.qkv);
            pass.add_rows(&x.hidden, Some(&x.qkv), &mut x.mixed);
        }
        Some(SharedFfn::Normed(_)) => {
            pass.norm_in_place(&mut x.mixed, &layer.norms[&PostExpertsNorm])?;
            pass.norm_and_add(&x.hidden, &layer.norms[&PostSharedNorm], &mut x.mixed)?;
            pass.norm_in_place(&mut x.mixed, &layer.norms[&PostFfnNorm])?;
        }
    }
    pass.add_rows(&x.mixed, None, &mut x.residual);
    Ok(())
}

/// `residual += norm(output(activation(gate) × the layer's own embedding))`
fn own_embedding(
    pass: &mut Pass,
    x: &mut Activations,
    index: usize,
    ffn: &DenseFfn,
    layer: &LayerWeights,
) -> Result<(), NotFinite> {
    pass.norm_and_quantize(&x.residual, None, [&layer[OwnGate]])?;
    pass.project([&layer[OwnGate]], &mut x.qkv);
    pass.gate_own_embedding(index, ffn.activation, &x.qkv, &x.own_embeddings, &mut x.hidden);
    pass.norm_and_quantize(&x.hidden, None, [&layer[OwnOutput]])?;
    pass.project_and_add(&layer[OwnOutput], layer.norm(PostOwnNorm), &mut x.residual)
}
