//! Values that no run can have. A receipt's own report cannot be proved, but it must be possible.

use super::failure::{Failure, require};
use crate::types::receipt::{Cpu, Document, ModelRecord};
use crate::types::{FinishReason, ModelOptions};

/// The fields that a receipt of any task has.
pub(super) struct Common<'a> {
    pub(super) timestamp: &'a str,
    pub(super) backend: &'a str,
    pub(super) model: &'a ModelRecord,
    pub(super) cpu: &'a Cpu,
    pub(super) versions: [u32; 2],
}

pub(super) fn check_common(common: Common) -> Result<(), Failure> {
    let Common { timestamp, backend, model, cpu, versions } = common;
    let is_hash = model.sha256.len() == 64 && model.sha256.bytes().all(|it| it.is_ascii_hexdigit());
    possible([
        (timestamp.parse::<jiff::Timestamp>().is_ok(), "timestamp is no time"),
        (backend == "cpu", "backend is not cpu, the only one that counts work"),
        (is_hash, "model.sha256 is no SHA-256"),
        ((1..=ModelOptions::MAX_THREADS).contains(&cpu.threads), "cpu.threads is out of range"),
        (cpu.supported_isas.contains(&cpu.isa), "cpu.isa is not among cpu.supported_isas"),
        (!versions.contains(&0), "versions start at 1"),
    ])
}

pub(super) fn check_reply(receipt: &Document) -> Result<(), Failure> {
    let Document { passes, rows, sampling, .. } = receipt;
    let was_interrupted =
        matches!(receipt.finish_reason, FinishReason::Cancelled | FinishReason::Deadline);
    let prompt = receipt.prompt_ids.len() as u64;
    possible([
        (receipt.tokens_per_second >= 0.0, "tokens_per_second is negative"),
        (receipt.deterministic || sampling.temperature != 0.0, "a greedy run is deterministic"),
        (!receipt.stop_strings.iter().any(String::is_empty), "a stop string is empty"),
        ((1..=passes.transformer).contains(&passes.head), "passes.head is out of range"),
        (passes.transformer <= rows.computed, "there are more passes than rows"),
        (
            rows.drafted_in_vain.spans.iter().all(|it| it.start >= prompt),
            "a draft is in the prompt",
        ),
        (!(rows.scored_prompt && rows.cached > 0), "a prompt that is scored is never cached"),
        (
            !was_interrupted || receipt.token_ids.len() < receipt.tokens_requested,
            "a reply with all its tokens was not interrupted",
        ),
    ])
}

/// Each condition comes with what it means if it does not hold.
fn possible<const N: usize>(conditions: [(bool, &str); N]) -> Result<(), Failure> {
    for (holds, otherwise) in conditions {
        require!(holds, "values", "no run has these: {otherwise}");
    }
    Ok(())
}
