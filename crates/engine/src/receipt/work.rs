//! The second level: the counted work against what the model's shape and the tokens require.
//!
//! The formulas here share no code with the tallies, which are made where kernels are called.

use std::collections::BTreeSet;
use std::num::Saturating;

use super::verify::{Failure, require};
use crate::types::receipt::{Document, KernelWork};
use crate::{FinishReason, Shape};

/// Counts come from a file, so they may be anything. Saturated, they equal no real total.
type Count = Saturating<u128>;

fn count(value: impl TryInto<u128>) -> Count {
    Saturating(value.try_into().unwrap_or(u128::MAX))
}

pub(super) fn check(receipt: &Document) -> Result<(), Failure> {
    check_tokens(receipt)?;
    let named: BTreeSet<_> = receipt.kernels.iter().collect();
    let counted: BTreeSet<_> = receipt.work.iter().map(|entry| &entry.kernel).collect();
    let odd = named.symmetric_difference(&counted).next();
    require!(
        odd.is_none(),
        "work_kernels",
        "{:?} is in only one of `kernels` and `work`",
        odd.map_or("", |id| id)
    );
    for KernelWork { kernel, calls, macs } in &receipt.work {
        let known = [PRODUCTS, ATTENTION, SCREEN]
            .concat()
            .iter()
            .any(|operation| kernel.contains(operation));
        require!(known, "work_kernels", "{kernel:?} is no kind of kernel that a run calls");
        require!(
            *calls > 0 && macs >= calls,
            "work_kernels",
            "{kernel:?} has {calls} calls and {macs} multiply-adds"
        );
    }
    check_rows(receipt)?;
    check_macs(receipt)?;
    check_calls(receipt)
}

const PRODUCTS: &[&str] = &["_gemv_", "_gemm_"];
const ATTENTION: &[&str] = &["_attention_"];
const SCREEN: &[&str] = &["_screen_"];

fn total(receipt: &Document, operations: &[&str], field: fn(&KernelWork) -> u64) -> Count {
    let entries = receipt
        .work
        .iter()
        .filter(|entry| operations.iter().any(|operation| entry.kernel.contains(operation)));
    entries.map(|entry| count(field(entry))).fold(count(0), |sum, value| sum + value)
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
    let (len, sampled, vocabulary) =
        (token_ids.len(), receipt.sampled(), receipt.model.shape.vocabulary);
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
    count(receipt.sampled().len()) + count(receipt.rows.drafted_in_vain.rows)
}

fn check_rows(receipt: &Document) -> Result<(), Failure> {
    let (rows, head, prompt) = (receipt.rows, receipt.head_rows, receipt.prompt_ids.len());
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
    require!(
        head.rescored <= head.screened,
        "head_rows",
        "{} rows were rescored, of {} screened",
        head.rescored,
        head.screened
    );
    Ok(())
}

fn check_macs(receipt: &Document) -> Result<(), Failure> {
    let Shape { layers, width, ffn_width, heads, kv_heads, head_size, .. } = receipt.model.shape;
    let [layers, width, ffn_width, heads, kv_heads, head_size] =
        [layers, width, ffn_width, heads, kv_heads, head_size].map(count);
    let (rows, head, [one, two, three]) = (receipt.rows, receipt.head_rows, [1, 2, 3].map(count));
    let compare = |what: &str, operations, needed: Count| {
        let found = total(receipt, operations, |entry| entry.macs);
        require!(
            found == needed,
            "multiply_adds",
            "{what} counted {found}, but the shape and the rows need {needed}"
        );
        Ok(())
    };

    let qkv = width * (heads + two * kv_heads) * head_size;
    let rest = width * (heads * head_size + three * ffn_width);
    let projections =
        count(rows.computed) * (layers * qkv + (layers - one) * rest) + scored_rows(receipt) * rest;
    compare(
        "the matrix kernels",
        PRODUCTS,
        projections + (count(head.full) + count(head.rescored)) * width,
    )?;
    compare("the head's screen", SCREEN, count(head.screened) * width)?;

    // The row at position p attends to p + 1 positions.
    let up_to = |end: Count| end * (end + one) / two;
    let from = |first: Count| {
        up_to(positions(receipt)) - up_to(first) + count(rows.drafted_in_vain.attended_positions)
    };
    let attended =
        (layers - one) * from(count(rows.cached)) + from(count(receipt.prompt_ids.len() - 1));
    compare("attention", ATTENTION, attended * two * heads * head_size)
}

fn check_calls(receipt: &Document) -> Result<(), Failure> {
    let passes = receipt.passes;
    let [all, scored, rescoring] = [passes.transformer, passes.head, passes.rescoring].map(count);
    let inner_layers = count(receipt.model.shape.layers) - count(1);
    // A pass makes 7 projections a layer. It leaves out the last 4 unless it goes on to the head.
    let products = all * (inner_layers * count(7) + count(3)) + scored * count(4 + 1) + rescoring;
    for (what, operations, needed) in [
        ("the matrix kernels", &[PRODUCTS, SCREEN].concat()[..], products),
        ("attention", ATTENTION, all * inner_layers + scored),
    ] {
        let found = total(receipt, operations, |entry| entry.calls);
        require!(
            found == needed,
            "calls",
            "{what} counted {found}, but {all} passes need {needed}"
        );
    }
    Ok(())
}
