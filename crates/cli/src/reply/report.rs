//! What is said of a reply once it has ended.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use trefoil::{Finish, FinishReason, Model};

use super::opening::Opening;
use crate::output::Output;
use crate::terminal::counted;

/// The object of `--format json`.
pub(crate) fn as_json(model: &Model, prompt: &str, finish: &Finish, opening: Opening) -> Value {
    let (thought, answer) = opening.split(&finish.text);
    let timing = finish.timing;
    let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
    json!({
        "prompt": prompt,
        "prompt_ids": finish.prompt_ids,
        "generated_text": opening.result(&finish.text),
        "reasoning_content": thought,
        "content": answer,
        "token_ids": finish.token_ids,
        "finish_reason": finish.reason,
        "model_path": model.info().path,
        "seed": finish.seed,
        "timing": {
            "total_ms": milliseconds(timing.total),
            "first_token_ms": milliseconds(timing.first_token),
            "prefill_tokens_per_second": timing.prefill_tokens_per_second,
            "tokens_per_second": timing.tokens_per_second,
        },
    })
}

/// A reply's counts and speeds, and why it ended.
pub(crate) fn summary(model: &Model, finish: &Finish) -> String {
    let usage = finish.usage;
    let timing = finish.timing;
    let cached = match usage.cached_tokens {
        0 => String::new(),
        tokens => format!(" ({tokens} cached)"),
    };
    let limit = limit_met(model, finish).map(|limit| format!(" ({limit})")).unwrap_or_default();
    format!(
        "prompt: {}{cached} at {:.1}/s; reply: {} at {:.1}/s; finish: {}{limit}",
        counted(usage.prompt_tokens, "token"),
        timing.prefill_tokens_per_second,
        counted(usage.generated_tokens, "token"),
        timing.tokens_per_second,
        finish.reason.name(),
    )
}

/// The limit that cut a reply short, if one did.
pub(crate) fn limit_met(model: &Model, finish: &Finish) -> Option<String> {
    let tokens = finish.usage.prompt_tokens + finish.usage.generated_tokens;
    (finish.reason == FinishReason::Length).then(|| match tokens == model.context() {
        true => format!("the context of {tokens} tokens is full"),
        false => "--max-new-tokens allows more".to_owned(),
    })
}

/// Completes `file`, if there is one, with the reply's receipt.
pub(crate) fn write_receipt(file: Option<Output>, finish: &Finish) -> Result<()> {
    let Some(mut file) = file else { return Ok(()) };
    let receipt = finish.receipt().context("--receipt: no token was chosen, so there is none")?;
    file.write(receipt.to_json().as_bytes())?;
    file.commit()
}
