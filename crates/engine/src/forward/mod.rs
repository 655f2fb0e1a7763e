//! The transformer. Prefill, decode, speculation and batching are all one call of [`forward`].

mod attention;
pub(crate) mod batch;
pub(crate) mod head;
mod linear;
pub(crate) mod machine;
mod pass;

use trefoil_kernels::NotFinite;
use trefoil_load::{Checkpoint, Layer};

pub(crate) use self::pass::Buffers;
use self::pass::{Activations, Pass};
use crate::exec::Executor;
use crate::forward::batch::BatchEntry;
use crate::{Error, Result};

/// How a pass ended.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// [`Buffers::states`] has a state for each wanted row.
    Done,
    /// Nobody wanted the result any more.
    Abandoned,
}

/// Runs each entry's next tokens through the model, as one batch.
pub(crate) fn forward(
    model: &Checkpoint,
    executor: &mut Executor,
    buffers: &mut Buffers,
    entries: &mut [BatchEntry],
    abandoned: &dyn Fn() -> bool,
) -> Result<Outcome> {
    let (mut pass, x) = Pass::begin(&model.config, executor, buffers, entries)?;
    pass.embed(&model.weights.embedding, &mut x.residual);
    for (index, layer) in model.weights.layers.iter().enumerate() {
        if abandoned() {
            return Ok(Outcome::Abandoned);
        }
        block(&mut pass, x, index, layer)
            .map_err(|NotFinite| Error::NotFinite { place: format!("layer {index}") })?;
    }
    pass.normalize_in_place(&mut x.residual, &model.weights.final_norm)
        .map_err(|NotFinite| Error::NotFinite { place: "the final norm".to_owned() })?;
    Ok(Outcome::Done)
}

fn block(
    pass: &mut Pass,
    x: &mut Activations,
    index: usize,
    layer: &Layer,
) -> Result<(), NotFinite> {
    let Layer { query, key, value, output, gate, up, down, .. } = layer;

    // residual += output(attention(rope(query), rope(key), value))
    pass.norm_and_quantize(&x.residual, Some(&layer.attention_norm), [query, key, value])?;
    pass.project([query, key, value], &mut x.qkv);
    pass.apply_rope(&mut x.qkv, layer.query_norm.as_ref(), layer.key_norm.as_ref())?;
    pass.store_kv(index, &x.qkv);
    if index + 1 == pass.config.layers {
        // Later tokens need only this layer's keys and values from the rows that want no logits.
        pass.keep_wanted_rows(x);
    }
    pass.attend(index, &x.qkv, &mut x.hidden);
    pass.norm_and_quantize(&x.hidden, layer.attention_sub_norm.as_ref(), [output])?;
    pass.project_and_add(output, &mut x.residual);

    // residual += down(activation(gate) × up)
    pass.norm_and_quantize(&x.residual, Some(&layer.ffn_norm), [gate, up])?;
    pass.project_gated(gate, up, &mut x.hidden);
    pass.norm_and_quantize(&x.hidden, layer.ffn_sub_norm.as_ref(), [down])?;
    pass.project_and_add(down, &mut x.residual);
    Ok(())
}
