//! The second and third levels, for a receipt of embeddings or of a ranking.

use std::collections::BTreeMap;
use std::ops::Range;
use std::slice;

use trefoil_model::Pooling;

use super::failure::{Failure, Stop, require};
use super::model;
use super::replay::{spec, weights};
use super::report::Verified;
use super::work::{ATTENTION, Count, Layers, PRODUCTS, check_kernels, count, seen, total};
use crate::forward::pooling::{forward_and_pool, output, rows_pooled};
use crate::loaded::LoadedModel;
use crate::types::Task;
use crate::types::fingerprint::StateDigest;
use crate::types::receipt::{AttentionCost, LayerCost, PooledDocument, Products};

/// Keeps the time that a check takes in proportion to the receipt.
const MAX_LAYER_RUNS: usize = 1024;

pub(super) fn check_work(receipt: &PooledDocument) -> Result<(), Failure> {
    let PooledDocument { input_ids, output_digests, model, work, pooled_cost, .. } = receipt;
    let poolings = [Pooling::Mean, Pooling::First, Pooling::Last];
    let pooling = poolings.into_iter().find(|it| it.name() == receipt.pooling);
    require!(
        pooling.is_some() && receipt.task != Task::Generate && receipt.format_version >= 2,
        "task",
        "format {} has no task {:?} with the pooling {:?}",
        receipt.format_version,
        receipt.task,
        receipt.pooling
    );
    require!(
        output_digests.len() == input_ids.len() && !input_ids.iter().any(Vec::is_empty),
        "token_count",
        "each of the {} outputs needs one input with tokens",
        output_digests.len()
    );
    let vocabulary = model.shape.vocabulary;
    let unknown = input_ids.iter().flatten().find(|&&id| id as usize >= vocabulary);
    require!(
        unknown.is_none(),
        "token_ids",
        "{} is outside the vocabulary of {vocabulary}",
        unknown.unwrap_or(&0)
    );
    check_kernels(&receipt.kernels, work, Some(receipt.options))?;
    require!(
        model.layers.len() <= MAX_LAYER_RUNS,
        "layer_costs",
        "over {MAX_LAYER_RUNS} runs of layers differ"
    );
    let layers = Layers::of(model)?;

    let mut lengths = BTreeMap::<usize, Count>::new();
    input_ids.iter().for_each(|ids| *lengths.entry(ids.len()).or_default() += 1);
    let mut products = count(0);
    let mut attention = count(0);
    for (len, inputs) in lengths {
        let all = 0..len;
        // The last layer finishes only the rows that are pooled.
        let pooled = match pooling {
            Some(Pooling::First) => 0..1,
            Some(Pooling::Last) => len - 1..len,
            _ => 0..len,
        };
        let finish = |rows: usize, cost: &LayerCost| count(rows) * count(cost.rest.macs);
        products += inputs
            * (count(len) * layers.sum(|cost| count(cost.qkv.macs))
                + layers.inner_sum(|cost| finish(len, cost))
                + finish(pooled.len(), &layers.last)
                + count(pooled_cost.macs));
        attention += inputs
            * (layers.inner_sum(|cost| attention_macs(cost, &all, len))
                + attention_macs(&layers.last, &pooled, len));
    }
    let inputs = count(input_ids.len());
    let calls = layers.sum(|cost| count(cost.qkv.calls) + count(cost.rest.calls))
        + count(pooled_cost.calls);
    for (what, operations, macs, calls) in [
        ("the matrix kernels", PRODUCTS, products, inputs * calls),
        ("attention", ATTENTION, attention, inputs * count(model.shape.layers)),
    ] {
        let found = total(work, operations, |entry| entry.macs);
        require!(
            found == macs,
            "multiply_adds",
            "{what} counted {found}, but the layers and the inputs need {macs}"
        );
        let found = total(work, operations, |entry| entry.calls);
        require!(
            found == calls,
            "calls",
            "{what} counted {found}, but {inputs} inputs need {calls}"
        );
    }
    let others = work
        .iter()
        .find(|it| ![PRODUCTS, ATTENTION].concat().iter().any(|part| it.kernel.contains(part)));
    require!(
        others.is_none(),
        "work_kernels",
        "{:?} has no part in pooling",
        others.map_or("", |it| &it.kernel)
    );
    Ok(())
}

/// For some rows of a text of `len` tokens.
fn attention_macs(cost: &LayerCost, rows: &Range<usize>, len: usize) -> Count {
    let Some(AttentionCost { macs, window, bidirectional, .. }) = cost.attention() else {
        return count(0);
    };
    let behind = seen(count(rows.start)..count(rows.end), window);
    // What lies ahead is what lies behind in the text's mirror image, less the rows themselves.
    let ahead = seen(count(len - rows.end)..count(len - rows.start), window) - count(rows.len());
    count(macs) * if bidirectional { behind + ahead } else { behind }
}

/// Runs each input alone: its batch changed no bit.
pub(super) fn replay(receipt: &PooledDocument, loaded: &LoadedModel) -> Result<Verified, Stop> {
    model::check_identity(&receipt.model, loaded)?;
    loaded.check_task(receipt.task).map_err(Failure::of("task"))?;
    model::check_repairs(&receipt.model, receipt.format_version, loaded)?;
    model::check_kernels(&receipt.kernels, receipt.options.kernel, receipt.format_version, loaded)?;
    let weights = weights(receipt.options.kernel, loaded)?;
    let spec = spec(Some(receipt.options), receipt.format_version, loaded)?;
    let claimed = (&*receipt.pooling, receipt.pooled_cost);
    let found = (rows_pooled(&spec).name(), Products::after_pooling(&weights));
    require!(
        claimed == found,
        "model_shape",
        "the receipt pools with {claimed:?}, but the model with {found:?}"
    );
    let most = if receipt.task == Task::Embed { loaded.pooled_width() } else { 1 };
    let dimensions = receipt.dimensions;
    require!(
        (1..=most).contains(&dimensions),
        "model_shape",
        "the receipt has {dimensions} dimensions, of the model's {most}"
    );

    let mut entry = loaded.new_pooled_entry();
    for (index, (ids, claimed)) in receipt.input_ids.iter().zip(&receipt.output_digests).enumerate()
    {
        loaded.check_fits(ids.len())?;
        loaded.plan_pooled(&mut entry, ids);
        let entries = slice::from_mut(&mut entry);
        let vectors =
            forward_and_pool(&spec, &weights, &mut loaded.executor(), entries, &|| false)?;
        let found = StateDigest::of(&output(&spec, vectors.concat(), dimensions));
        require!(
            found == *claimed,
            "output_digest",
            "input {index} has {claimed:?}, but its ids give {found:?}"
        );
    }
    let mut verified = Verified::new(&loaded.name, loaded.sha256.get(), receipt.task);
    let text = |ids: &Vec<u32>| loaded.checkpoint.text.tokenizer.decode_special(ids);
    verified.inputs = receipt.input_ids.iter().map(text).collect();
    Ok(verified)
}
