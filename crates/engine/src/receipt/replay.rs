//! The third level: running it again. The tokens are known, so they go through in batches, at the
//! speed of a prompt.

use std::borrow::Cow;
use std::slice;

use trefoil_load::Text;
use trefoil_model::{ModelSpec, Weights};

use super::failure::{Failure, Stop, require};
use super::format_1;
use super::model::{self, Difference};
use super::report::{Report, Verified};
use crate::exec::Executor;
use crate::exec::counts::OpCounts;
use crate::forward::batch::{BatchEntry, batches};
use crate::forward::forward;
use crate::forward::head::{self, Screen};
use crate::loaded::{LoadedModel, changes_bits, repack};
use crate::sample::Sampler;
use crate::sample::constraint::Compiler;
use crate::schedule::TextStream;
use crate::types::fingerprint::StateDigest;
use crate::types::receipt::{Document, Options};
use crate::types::{FinishReason, Result, Task, TernaryKernel};

/// Adds what it has shown to `report`.
pub(super) fn check(
    receipt: &Document,
    loaded: &LoadedModel,
    report: &mut Report,
) -> Result<(), Stop> {
    model::check_identity(&receipt.model, loaded)?;
    loaded.check_task(Task::Generate).map_err(Failure::of("task"))?;
    let mut differences = model::check_tokens(receipt, loaded)?;
    differences.extend(model::check_repairs(&receipt.model, receipt.format_version, loaded)?);
    let kernel = match receipt.options {
        Some(options) => options.kernel,
        None => format_1::kernel(&receipt.kernels, stored_weights(loaded)),
    };
    model::check_kernels(&receipt.kernels, kernel, receipt.format_version, loaded)?;
    let misses = draw_again(receipt, loaded, weights(kernel, loaded)?.as_ref())?;

    let mut verified = Verified::new(&loaded.name, loaded.sha256.get(), Task::Generate);
    verified.prompt = Some(loaded.checkpoint.text.tokenizer.decode_special(&receipt.prompt_ids));
    verified.reply = Some(check_ending(receipt, &loaded.checkpoint.text)?);
    verified.finish_reason = Some(receipt.finish_reason);
    verified.add_settings(receipt);
    for (field, claimed, decoded) in [
        ("prompt_text", &receipt.prompt_text, &verified.prompt),
        ("generated_text", &receipt.generated_text, &verified.reply),
    ] {
        require!(
            claimed.is_none() || claimed == decoded,
            "text",
            "{field} is not the text of its tokens, which is {:?}",
            decoded.as_deref().unwrap_or_default()
        );
    }
    report.screen_misses = misses;
    report.verified = Some(verified);
    for Difference { field, note } in differences {
        report.unchecked.push(field.to_owned());
        report.notes.push(trefoil_text::one_line(&note));
    }
    Ok(())
}

/// Returns the indices of the tokens that only the screened head reproduces.
fn draw_again(
    receipt: &Document,
    loaded: &LoadedModel,
    weights: &Weights,
) -> Result<Vec<usize>, Stop> {
    let sampler = sampler(receipt, loaded)?;
    let spec = &spec(receipt.options, receipt.format_version, loaded)?;
    let prompt_len = receipt.prompt_ids.len();
    let ids = [&receipt.prompt_ids[..], &receipt.sampled()].concat();
    loaded.check_fits(ids.len() - 1)?;

    let mut replay = Replay { loaded, entry: BatchEntry::new(loaded.new_state()), sampler };
    let mut digest = StateDigest::default();
    let mut misses = Vec::new();
    for (span, logit_rows) in batches(ids.len() - 1, prompt_len - 1, loaded.options.batch.get()) {
        let executor = &mut *loaded.executor();
        replay.entry.plan(&ids[span.clone()], logit_rows);
        forward(spec, weights, None, executor, slice::from_mut(&mut replay.entry), &|| false)?;
        replay.entry.commit_all();
        replay.score(executor, None)?;
        for (row, position) in (span.end + 1 - logit_rows..=span.end).enumerate() {
            let history = &ids[..position];
            let claimed = ids[position];
            let index = position - prompt_len;
            let drawn = replay.draw(executor, row, history)?;
            if drawn != claimed {
                let was_screened = receipt.head_rows.screened > 0
                    && Screen::helps(weights.head(), replay.sampler.count());
                require!(
                    was_screened && replay.draw_screened(executor, row, history)? == claimed,
                    "tokens",
                    "token {index} of the reply is {claimed}, but this prompt and these settings \
                     give {drawn}"
                );
                misses.push(index);
            }
            digest.add(executor.buffers.hidden_state(row, spec.width));
            if index < receipt.token_ids.len() {
                replay.sampler.accept(claimed)?;
            }
        }
    }
    let digest = digest.hex();
    require!(
        digest == receipt.state_digest,
        "state_digest",
        "the receipt has {:?}, but this prompt and these tokens give {digest:?}",
        receipt.state_digest
    );
    Ok(misses)
}

struct Replay<'a> {
    loaded: &'a LoadedModel,
    entry: BatchEntry,
    sampler: Sampler,
}

impl Replay<'_> {
    fn score(&mut self, executor: &mut Executor, screen: Option<&Screen>) -> Result<()> {
        self.entry.may_screen = screen.is_some();
        let entries = slice::from_mut(&mut self.entry);
        head::score(self.loaded.head().with_screen(screen), executor, entries)
    }

    fn draw(&mut self, executor: &mut Executor, row: usize, history: &[u32]) -> Result<u32> {
        let head = self.loaded.head();
        let adjustments = self.sampler.adjustments(history)?;
        let mut best = Vec::new();
        let (results, pool) = executor.results();
        head::best(head, results, pool, row, adjustments, &mut OpCounts::default(), &mut best)?;
        Ok(self.sampler.draw(&best, history.len()))
    }

    /// Draws as a screened run did, and leaves the full head's logits in place again.
    fn draw_screened(
        &mut self,
        executor: &mut Executor,
        row: usize,
        history: &[u32],
    ) -> Result<u32> {
        let screen = self.loaded.build_screen(executor)?;
        self.score(executor, screen)?;
        let drawn = self.draw(executor, row, history)?;
        self.score(executor, None)?;
        Ok(drawn)
    }
}

fn sampler(receipt: &Document, loaded: &LoadedModel) -> Result<Sampler, Failure> {
    let invalid = Failure::of("sampling");
    receipt.sampling.check().map_err(&invalid)?;
    loaded.check_ids(receipt.sampling.logit_bias.keys().copied()).map_err(&invalid)?;
    let seed =
        receipt.sampling.seed.ok_or("the seed is missing").map_err(Failure::of("sampling"))?;
    let constrainer = receipt.constraint.as_ref().map(|constraint| {
        match receipt.stop_tokens == loaded.checkpoint.text.stop_tokens {
            true => loaded.compiler()?.compile(constraint, &|| None),
            false => Compiler::new(&loaded.checkpoint, &receipt.stop_tokens)?
                .compile(constraint, &|| None),
        }
    });
    Ok(Sampler::new(&receipt.sampling, seed, constrainer.transpose().map_err(&invalid)?)
        .suppressing(&receipt.suppressed_tokens))
}

/// The model's spec, with the RoPE that the receipt's run had.
pub(super) fn spec(
    options: Option<Options>,
    format_version: u32,
    loaded: &LoadedModel,
) -> Result<ModelSpec, Failure> {
    let mut spec = loaded.checkpoint.spec.clone();
    let is_long = options.and_then(|options| options.long_rope);
    require!(
        is_long.is_some() == spec.long_rope().is_some(),
        "options",
        "only one of the receipt and the model has LongRoPE"
    );
    spec.choose_long_rope(is_long == Some(true));
    if let Some(factor) = spec.mistaken_yarn_factor().filter(|_| format_version < 2) {
        spec.ropes[0].magnitude = factor;
    }
    Ok(spec)
}

fn stored_weights(loaded: &LoadedModel) -> &Weights {
    loaded.stored_weights.as_ref().unwrap_or(&loaded.checkpoint.weights)
}

/// Weights that give the bits of this option, whichever the model was loaded with.
pub(super) fn weights(
    kernel: TernaryKernel,
    loaded: &LoadedModel,
) -> Result<Cow<'_, Weights>, Failure> {
    let in_use = &loaded.checkpoint.weights;
    if kernel == TernaryKernel::Auto {
        return Ok(Cow::Borrowed(stored_weights(loaded)));
    }
    let mut weights = Cow::Borrowed(in_use);
    if changes_bits(in_use) {
        let pool = &mut loaded.executor().pool;
        repack(pool, weights.to_mut(), kernel).map_err(Failure::of("options"))?;
    }
    Ok(weights)
}

/// The reply must have stopped where its stop tokens and stop strings say, and nowhere else.
/// Returns its text.
fn check_ending(receipt: &Document, text: &Text) -> Result<String, Failure> {
    let mut stream = TextStream::new(&receipt.stop_strings, None);
    let sampled = receipt.sampled();
    let found = sampled.iter().position(|id| {
        if receipt.stop_tokens.contains(id) {
            return true;
        }
        // In format 1, no stop string saw a control token.
        if receipt.format_version > 1 || !text.tokenizer.is_special(*id) {
            stream.push(&text.tokenizer, *id);
        }
        stream.stop_string().is_some()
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
    stream.finish(&text.tokenizer);
    Ok(stream.into_reply().0)
}
