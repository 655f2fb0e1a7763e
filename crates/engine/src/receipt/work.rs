//! The second level: the counted work against what the layers' costs and the tokens require.
//!
//! The formulas here share no code with the tallies, which are made where kernels are called.

use std::collections::{BTreeMap, BTreeSet};
use std::num::Saturating;
use std::ops::Range;

use super::failure::{Failure, require};
use crate::types::FinishReason;
use crate::types::receipt::{AttentionCost, Document, KernelWork, LayerCost, ModelRecord, Options};

/// Keeps the time that a check takes in proportion to the receipt. Real models have one or two.
const MAX_WINDOWS: usize = 64;

/// Counts come from a file, so they may be anything. Saturated, they equal no real total.
pub(super) type Count = Saturating<u128>;

pub(super) fn count(value: impl TryInto<u128>) -> Count {
    Saturating(value.try_into().unwrap_or(u128::MAX))
}

pub(super) fn check(receipt: &Document) -> Result<(), Failure> {
    check_tokens(receipt)?;
    check_kernels(&receipt.kernels, &receipt.work, receipt.options)?;
    check_rows(receipt)?;
    check_drafts(receipt)?;
    let layers = Layers::of(&receipt.model)?;
    check_macs(receipt, &layers)?;
    check_calls(receipt, &layers)
}

pub(super) fn check_kernels(
    ids: &[String],
    work: &[KernelWork],
    options: Option<Options>,
) -> Result<(), Failure> {
    let named: BTreeSet<_> = ids.iter().collect();
    let counted: BTreeSet<_> = work.iter().map(|entry| &entry.kernel).collect();
    let odd = named.symmetric_difference(&counted).next();
    require!(
        odd.is_none(),
        "work_kernels",
        "{:?} is in only one of `kernels` and `work`",
        odd.map_or("", |id| id)
    );
    for KernelWork { kernel, calls, macs, skipped } in work {
        let known = [PRODUCTS, ATTENTION, RECURRENCE, SCREEN, REFINE]
            .concat()
            .iter()
            .any(|operation| kernel.contains(operation));
        require!(known, "work_kernels", "{kernel:?} is no kind of kernel that a run calls");
        require!(
            *calls > 0 && macs.saturating_add(*skipped) >= *calls,
            "work_kernels",
            "{kernel:?} has {calls} calls and {macs} multiply-adds"
        );
        require!(
            *skipped == 0 || kernel.contains(SPARSE),
            "work_kernels",
            "{kernel:?} skipped multiply-adds, but is no sparse kernel"
        );
    }
    if let Some(layout) = options.and_then(|options| options.kernel.layout()) {
        let ran = ids.iter().any(|id| id.starts_with(layout));
        require!(ran, "work_kernels", "the kernel option is {layout}, but no such kernel ran");
    }
    Ok(())
}

pub(super) const PRODUCTS: &[&str] = &["_gemv_", "_gemm_"];
const SPARSE: &str = "_gemv_sparse_";
pub(super) const ATTENTION: &[&str] = &["_attention_"];
const RECURRENCE: &[&str] = &["_recurrence_"];
const SCREEN: &[&str] = &["_screen_"];
const REFINE: &[&str] = &["_refine_"];

pub(super) fn total(
    work: &[KernelWork],
    operations: &[&str],
    field: fn(&KernelWork) -> u64,
) -> Count {
    let entries = work
        .iter()
        .filter(|entry| operations.iter().any(|operation| entry.kernel.contains(operation)));
    entries.map(|entry| count(field(entry))).sum()
}

fn check_tokens(receipt: &Document) -> Result<(), Failure> {
    let Document {
        tokens_generated,
        tokens_requested,
        token_ids,
        prompt_ids,
        stop_token,
        stop_tokens,
        ..
    } = receipt;
    let len = token_ids.len();
    let sampled = receipt.sampled();
    let vocabulary = receipt.model.shape.vocabulary;
    require!(
        *tokens_generated == len,
        "token_count",
        "tokens_generated is {tokens_generated}, but there are {len} token_ids"
    );
    require!(
        sampled.len() <= *tokens_requested,
        "token_count",
        "{} tokens were drawn, but {tokens_requested} requested",
        sampled.len()
    );
    require!(
        !prompt_ids.is_empty() && !sampled.is_empty(),
        "token_count",
        "the prompt or the reply has no token"
    );
    let unknown = prompt_ids.iter().chain(&sampled).find(|&&id| id as usize >= vocabulary);
    require!(
        unknown.is_none(),
        "token_ids",
        "{} is outside the vocabulary of {vocabulary}",
        unknown.unwrap_or(&0)
    );

    let stops: BTreeSet<_> = stop_tokens.iter().collect();
    let consistent = match (receipt.finish_reason, stop_token) {
        (FinishReason::Stop, Some(id)) => stops.contains(id),
        (FinishReason::Stop, None) => !receipt.stop_strings.is_empty(),
        (FinishReason::Length, None) => len == *tokens_requested,
        (_, stop_token) => stop_token.is_none(),
    };
    require!(
        consistent && !token_ids.iter().any(|id| stops.contains(id)),
        "finish_reason",
        "{:?} does not fit {len} of {tokens_requested} tokens, and the stop tokens among or after them",
        receipt.finish_reason.name()
    );
    Ok(())
}

/// The positions that were run or cached: all but the last token drawn.
fn positions(receipt: &Document) -> Count {
    count(receipt.prompt_ids.len() + receipt.sampled().len() - 1)
}

/// The rows whose logits were wanted. Only those go through the rest of the last layer.
fn scored_rows(receipt: &Document) -> Count {
    positions(receipt) - first_scored(receipt) + count(receipt.rows.drafted_in_vain.rows)
}

fn first_scored(receipt: &Document) -> Count {
    count(if receipt.rows.scored_prompt { 0 } else { receipt.prompt_ids.len() - 1 })
}

fn check_rows(receipt: &Document) -> Result<(), Failure> {
    let rows = &receipt.rows;
    let head = receipt.head_rows;
    let prompt = receipt.prompt_ids.len();
    require!(
        count(rows.cached) < count(prompt),
        "row_count",
        "{} rows were cached, but the prompt has {prompt} tokens",
        rows.cached
    );
    let needed = positions(receipt) - count(rows.cached) + count(rows.drafted_in_vain.rows);
    require!(
        count(rows.computed) == needed,
        "row_count",
        "{} rows were computed, but the tokens and drafts need {needed}",
        rows.computed
    );

    let needed = scored_rows(receipt) * count(receipt.model.shape.vocabulary);
    let found = count(head.screened) + count(head.full);
    require!(
        found == needed,
        "head_rows",
        "{found} rows of the head were screened or computed, but the tokens need {needed}"
    );
    for (what, rows) in [("refined", head.refined), ("rescored", head.rescored)] {
        require!(
            rows <= head.screened,
            "head_rows",
            "{rows} rows were {what}, of {} screened",
            head.screened
        );
    }
    Ok(())
}

/// The positions that the rows in `span` see, together. The row at p sees p + 1, or its window.
pub(super) fn seen(span: Range<Count>, window: Option<u64>) -> Count {
    let before = |end: Count| {
        let growing = window.map_or(end, |window| end.min(count(window)));
        growing * (growing + count(1)) / count(2) + (end - growing) * growing
    };
    before(span.end) - before(span.start)
}

/// The same, for the drafts that were rejected.
fn seen_by_drafts(receipt: &Document, window: Option<u64>) -> Count {
    let spans = receipt.rows.drafted_in_vain.spans.iter();
    spans.map(|span| seen(count(span.start)..count(span.end), window)).sum()
}

/// From format 2 on, the rejected drafts are listed as well as counted.
fn check_drafts(receipt: &Document) -> Result<(), Failure> {
    let drafts = &receipt.rows.drafted_in_vain;
    let empty = drafts.spans.iter().any(Range::is_empty);
    require!(!empty, "row_count", "a span of rejected drafts ends before it starts");
    let rows: Count = drafts.spans.iter().map(|span| count(span.end) - count(span.start)).sum();
    let listed = (rows, seen_by_drafts(receipt, None));
    let counted = (count(drafts.rows), count(drafts.attended_positions));
    require!(
        receipt.format_version < 2 || listed == counted,
        "row_count",
        "the rejected drafts have {} rows that see {} positions, but their spans have {} and {}",
        counted.0,
        counted.1,
        listed.0,
        listed.1
    );
    Ok(())
}

/// A model's costs, in three parts.
pub(super) struct Layers {
    /// Each cost, and how many layers have it.
    inner: Vec<(LayerCost, Count)>,
    /// The last layer that keeps anything of a token. It finishes only the rows that want logits.
    pub(super) last: LayerCost,
    /// The layers after that, which see only those rows.
    sharing: Vec<(LayerCost, Count)>,
}

impl Layers {
    pub(super) fn of(model: &ModelRecord) -> Result<Self, Failure> {
        let runs = model.layers.iter().filter(|run| run.count > 0);
        let mut inner: Vec<_> = runs.map(|run| (run.cost, count(run.count))).collect();
        let is_free = |cost: &LayerCost| {
            let mixer = cost.attention().map(|cost| cost.macs).or(cost.recurrence());
            [cost.qkv.macs, cost.rest.macs].contains(&0) || mixer == Some(0)
        };
        require!(
            !inner.iter().any(|(cost, _)| is_free(cost)),
            "layer_costs",
            "part of a layer costs nothing"
        );
        let listed: Count = inner.iter().map(|&(_, layers)| layers).sum();
        let stated = model.shape.layers;
        let keeps = |(cost, _): &(LayerCost, _)| !cost.attention().is_some_and(|it| it.shared);
        let sharing = inner.split_off(inner.iter().rposition(keeps).map_or(0, |last| last + 1));
        match inner.last_mut().filter(|_| listed == count(stated)) {
            Some((cost, layers)) => {
                let last = *cost;
                *layers -= 1;
                Ok(Self { inner, last, sharing })
            }
            None => Err(Failure {
                rule: "layer_costs",
                message: format!("the model has {stated} layers, and {listed} have costs"),
            }),
        }
    }

    /// The sum of a quantity over the inner layers.
    pub(super) fn inner_sum(&self, quantity: impl Fn(&LayerCost) -> Count) -> Count {
        self.inner.iter().map(|(cost, layers)| quantity(cost) * *layers).sum()
    }

    /// The same over the sharing layers.
    fn sharing_sum(&self, quantity: impl Fn(&LayerCost) -> Count) -> Count {
        self.sharing.iter().map(|(cost, layers)| quantity(cost) * *layers).sum()
    }

    /// The same over those and the last, which attend only for the rows that want logits.
    fn outer_sum(&self, quantity: impl Fn(&LayerCost) -> Count) -> Count {
        self.sharing_sum(&quantity) + quantity(&self.last)
    }

    /// The same over all layers.
    pub(super) fn sum(&self, quantity: impl Fn(&LayerCost) -> Count) -> Count {
        self.inner_sum(&quantity) + self.outer_sum(&quantity)
    }
}

fn check_macs(receipt: &Document, layers: &Layers) -> Result<(), Failure> {
    let compare = |what: &str, operations, needed: Count| {
        let found = total(&receipt.work, operations, |entry| entry.macs)
            + total(&receipt.work, operations, |entry| entry.skipped);
        require!(
            found == needed,
            "multiply_adds",
            "{what} counted {found}, but the layers and the rows need {needed}"
        );
        Ok(())
    };
    let rows = &receipt.rows;
    let head = receipt.head_rows;
    let width = count(receipt.model.shape.width);
    let last = &layers.last;

    let macs = |cost: &LayerCost| count(cost.qkv.macs) + count(cost.rest.macs);
    let every_row = layers.inner_sum(macs) + count(last.qkv.macs);
    let scored_row = count(last.rest.macs) + layers.sharing_sum(macs);
    let projections = count(rows.computed) * every_row + scored_rows(receipt) * scored_row;
    let head_rows = count(head.full) + count(head.rescored);
    compare("the matrix kernels", PRODUCTS, projections + head_rows * width)?;
    compare("the head's screen", SCREEN, count(head.screened) * width)?;
    compare("the screen's second stage", REFINE, count(head.refined) * width)?;
    let by_row = layers.sum(|cost| count(cost.recurrence().unwrap_or(0)));
    compare("the recurrence", RECURRENCE, count(rows.computed) * by_row)?;

    let mut by_drafts = BTreeMap::from([(None, count(rows.drafted_in_vain.attended_positions))]);
    let all = layers.inner.iter().chain(&layers.sharing);
    for AttentionCost { window, .. } in all.filter_map(|(cost, _)| cost.attention()) {
        by_drafts.entry(window).or_insert_with(|| seen_by_drafts(receipt, window));
        require!(
            by_drafts.len() <= MAX_WINDOWS,
            "layer_costs",
            "over {MAX_WINDOWS} windows differ"
        );
    }
    let end = positions(receipt);
    let attention_from = |first: Count, cost: &LayerCost| {
        let Some(AttentionCost { macs, window, .. }) = cost.attention() else { return count(0) };
        (seen(first..end, window) + by_drafts[&window]) * count(macs)
    };
    let needed = layers.inner_sum(|cost| attention_from(count(rows.cached), cost))
        + layers.outer_sum(|cost| attention_from(first_scored(receipt), cost));
    compare("attention", ATTENTION, needed)
}

fn check_calls(receipt: &Document, layers: &Layers) -> Result<(), Failure> {
    let all = count(receipt.passes.transformer);
    let scored = count(receipt.passes.head);
    let last = &layers.last;
    let calls = |cost: &LayerCost| count(cost.qkv.calls) + count(cost.rest.calls);
    let every_pass = layers.inner_sum(calls) + count(last.qkv.calls);
    // A pass that wants logits finishes the layers, and calls the head or its screen once.
    let scored_pass = count(last.rest.calls) + layers.sharing_sum(calls) + count(1);
    let products = all * every_pass + scored * scored_pass + count(receipt.passes.rescoring);
    let attends = |cost: &LayerCost| count(cost.attention().is_some());
    let recurs = |cost: &LayerCost| count(cost.recurrence().is_some());
    for (what, operations, needed) in [
        ("the matrix kernels", &[PRODUCTS, SCREEN, REFINE].concat()[..], products),
        (
            "attention",
            ATTENTION,
            all * layers.inner_sum(attends) + scored * layers.outer_sum(attends),
        ),
        ("the recurrence", RECURRENCE, all * layers.sum(recurs)),
    ] {
        let found = total(&receipt.work, operations, |entry| entry.calls);
        require!(
            found == needed,
            "calls",
            "{what} counted {found}, but {all} passes need {needed}"
        );
    }
    Ok(())
}
