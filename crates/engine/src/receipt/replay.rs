//! The third level: running it again. The tokens are known, so they go through in batches, at the
//! speed of a prompt.

use std::slice;

use sha2::{Digest, Sha256};
use trefoil_load::Text;
use trefoil_text::{StopStrings, StreamDecoder};

use super::verify::{Failure, Stop, require};
use crate::exec::counts::OpCounts;
use crate::forward::batch::{BatchEntry, batches};
use crate::forward::head::Head;
use crate::forward::machine::Machine;
use crate::loaded::LoadedModel;
use crate::sample::Sampler;
use crate::types::fingerprint::hex;
use crate::types::receipt::Document;
use crate::{FinishReason, Result, Shape};

/// Returns the indices of the tokens that only the screened head reproduces.
pub(super) fn check(receipt: &Document, loaded: &LoadedModel) -> Result<Vec<usize>, Stop> {
    check_model(receipt, loaded)?;
    let model = &loaded.checkpoint;
    let settings = receipt
        .sampling
        .check()
        .and_then(|()| loaded.check_ids(receipt.sampling.logit_bias.keys().copied()));
    require!(
        settings.is_ok(),
        "sampling",
        "{}",
        settings.err().map(|error| error.to_string()).unwrap_or_default()
    );
    require!(receipt.sampling.seed.is_some(), "sampling", "the seed is missing");

    let (prompt_len, ids) =
        (receipt.prompt_ids.len(), [&receipt.prompt_ids[..], &receipt.sampled()].concat());
    loaded.check_fits(ids.len() - 1)?;
    let constrainer = loaded
        .constrainer(receipt.constraint.as_ref())
        .map_err(|error| Failure { rule: "sampling", message: error.to_string() })?;
    let mut sampler =
        Sampler::new(&receipt.sampling, receipt.sampling.seed.unwrap_or_default(), constrainer);
    let (mut entry, mut digest, mut misses) =
        (BatchEntry::new(loaded.new_state()), Sha256::new(), Vec::new());

    for (span, wanted) in batches(ids.len() - 1, prompt_len - 1, loaded.options.batch.get()) {
        let machine = &mut *loaded.machine();
        entry.plan(&ids[span.clone()], wanted);
        machine.run(model, slice::from_mut(&mut entry), false, &|| false)?;
        for (row, position) in (span.end + 1 - wanted..=span.end).enumerate() {
            let (history, claimed, index) =
                (&ids[..position], ids[position], position - prompt_len);
            let drawn = draw(loaded, machine, &mut sampler, row, history)?;
            if drawn != claimed {
                let screened = receipt.head_rows.screened > 0
                    && Head::can_screen(&model.weights, sampler.count());
                let is_miss = screened
                    && draw_screened(loaded, machine, &mut entry, &mut sampler, row, history)?
                        == claimed;
                require!(
                    is_miss,
                    "tokens",
                    "token {index} of the reply is {claimed}, but this prompt and these settings give {drawn}"
                );
                misses.push(index);
            }
            digest.update(bytemuck::cast_slice(machine.buffers.state(row, &model.config)));
            if index < receipt.token_ids.len() {
                sampler.accept(claimed)?;
            }
        }
    }
    let digest = hex(digest);
    require!(
        digest == receipt.state_digest,
        "state_digest",
        "the receipt has {:?}, but this prompt and these tokens give {digest:?}",
        receipt.state_digest
    );
    check_ending(receipt, &model.text)?;
    Ok(misses)
}

fn check_model(receipt: &Document, loaded: &LoadedModel) -> Result<(), Failure> {
    let (model, recorded, found) = (&loaded.checkpoint, &receipt.model, loaded.sha256.get());
    let files: Vec<_> = model.files.iter().map(|(path, _)| path).collect();
    require!(
        found == recorded.sha256,
        "model_sha256",
        "the receipt's model is {:?}, but {found:?} is the hash of {files:?}",
        recorded.sha256
    );
    let (recorded, found) = (
        (&recorded.architecture, recorded.shape),
        (&model.config.architecture, Shape::of(&model.config)),
    );
    require!(
        recorded == found,
        "model_shape",
        "the receipt has {recorded:?}, but the model has {found:?}"
    );
    Ok(())
}

/// The reply must have stopped where the model's stop tokens and the stop strings say, and nowhere else.
fn check_ending(receipt: &Document, text: &Text) -> Result<(), Failure> {
    let (mut decoder, mut strings) =
        (StreamDecoder::new(), StopStrings::new(&receipt.stop_strings));
    let sampled = receipt.sampled();
    let found = sampled.iter().position(|id| {
        strings.push(decoder.push(&text.tokenizer, *id));
        text.stop_tokens.contains(id) || strings.stopped()
    });
    let claimed = (receipt.finish_reason == FinishReason::Stop).then(|| sampled.len() - 1);
    let shown = |index: Option<usize>| {
        index.map_or("no token".to_owned(), |index| format!("token {index}"))
    };
    require!(
        found == claimed,
        "ending",
        "the receipt stops at {}, but its stop conditions at {}",
        shown(claimed),
        shown(found)
    );
    Ok(())
}

fn draw(
    loaded: &LoadedModel,
    machine: &mut Machine,
    sampler: &mut Sampler,
    row: usize,
    history: &[u32],
) -> Result<u32> {
    let (adjustments, mut best) = (sampler.adjustments(history)?, Vec::new());
    machine.best(&loaded.checkpoint, row, adjustments, &mut OpCounts::default(), &mut best)?;
    Ok(sampler.draw(&best, history.len()))
}

/// Draws as a screened run did, and leaves the full head's logits in place again.
fn draw_screened(
    loaded: &LoadedModel,
    machine: &mut Machine,
    entry: &mut BatchEntry,
    sampler: &mut Sampler,
    row: usize,
    history: &[u32],
) -> Result<u32> {
    machine.build_screen(&loaded.checkpoint)?;
    machine.score(&loaded.checkpoint, slice::from_mut(entry), true)?;
    let drawn = draw(loaded, machine, sampler, row, history)?;
    machine.score(&loaded.checkpoint, slice::from_mut(entry), false)?;
    Ok(drawn)
}
