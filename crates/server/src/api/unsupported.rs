//! Fields of OpenAI's, llama.cpp's and vLLM's APIs that would change the answer, and that we do not
//! act on. Ignoring one would give a wrong answer without a word.

use serde_json::Value;

use super::json::Object;
use crate::error::{ApiError, ApiResult};

/// Each with the JSON of the value that changes nothing, which is accepted.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("add_generation_prompt", "true"),
    ("add_special_tokens", "true"),
    ("allowed_token_ids", "null"),
    ("audio", "null"),
    ("bad_words", "[]"),
    ("banned_strings", "[]"),
    ("best_of", "1"),
    ("chat_template", "null"),
    ("continue_final_message", "false"),
    ("documents", "[]"),
    ("dry_multiplier", "0"),
    ("dynatemp_range", "0"),
    ("echo", "false"),
    ("function_call", "\"none\""),
    ("functions", "[]"),
    ("grammar", "\"\""),
    ("guided_choice", "null"),
    ("guided_grammar", "null"),
    ("guided_json", "null"),
    ("guided_regex", "null"),
    ("ignore_eos", "false"),
    ("include_stop_str_in_output", "false"),
    ("json_schema", "null"),
    ("length_penalty", "1"),
    ("logits_processors", "[]"),
    ("lora", "[]"),
    ("min_keep", "0"),
    ("min_tokens", "0"),
    ("mirostat", "0"),
    ("modalities", "[\"text\"]"),
    ("n_cmpl", "1"),
    ("n_indent", "0"),
    ("n_predict", "-1"),
    ("n_probs", "0"),
    ("parse_special", "false"),
    ("prompt_embeds", "null"),
    ("prompt_logprobs", "null"),
    ("repeat_last_n", "64"),
    ("samplers", "null"),
    ("skip_special_tokens", "true"),
    ("stop_token_ids", "[]"),
    ("structured_outputs", "null"),
    ("suffix", "\"\""),
    ("t_max_predict_ms", "-1"),
    ("tfs_z", "1"),
    ("thinking_budget_tokens", "-1"),
    ("top_a", "0"),
    ("top_n_sigma", "-1"),
    ("truncate_prompt_tokens", "null"),
    ("typical_p", "1"),
    ("use_beam_search", "false"),
    ("verbosity", "\"medium\""),
    ("web_search_options", "null"),
    ("with_pieces", "false"),
    ("xtc_probability", "0"),
    // Only a chat can act on these.
    ("chat_template_kwargs", "{}"),
    ("enable_thinking", "false"),
    ("reasoning_effort", "\"none\""),
    ("tool_choice", "\"none\""),
    ("tools", "[]"),
    ("top_logprobs", "0"),
];

/// Those of them that a route with `messages` acts on, or checks for itself.
pub(super) const CONVERSATION_FIELDS: &[&str] = &[
    "add_generation_prompt",
    "add_special_tokens",
    "chat_template_kwargs",
    "continue_final_message",
    "enable_thinking",
    "reasoning_effort",
    "tool_choice",
    "tools",
];

/// Those that the other chat APIs take too.
pub(super) const THINKING_FIELDS: &[&str] = &["chat_template_kwargs", "enable_thinking"];

/// Fields of OpenAI's completions, which a client may send to another API by mistake.
const OF_COMPLETIONS: [(&str, &str); 6] = [
    ("logprobs", "false"),
    ("max_completion_tokens", "null"),
    ("max_tokens", "null"),
    ("n", "1"),
    ("response_format", "null"),
    ("stop", "[]"),
];

/// [`refuse`], for an API that is not one of OpenAI's completions.
pub(super) fn refuse_elsewhere(body: &Object, supported: &[&str]) -> ApiResult<()> {
    refuse_each(body, OF_COMPLETIONS.into_iter().filter(|(name, _)| !supported.contains(name)))?;
    refuse(body, supported)
}

/// Refuses the listed fields, except those that this route acts on.
pub(super) fn refuse(body: &Object, supported: &[&str]) -> ApiResult<()> {
    refuse_each(body, UNSUPPORTED.iter().copied().filter(|(name, _)| !supported.contains(name)))
}

/// [`refuse_unless`], for each field's name and neutral value.
pub(super) fn refuse_each<'a>(
    body: &Object,
    fields: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> ApiResult<()> {
    fields.into_iter().try_for_each(|(name, neutral)| refuse_unless(name, body.get(name), neutral))
}

/// The field `name` must be absent, null, or have the value whose JSON is `neutral`.
pub(super) fn refuse_unless(name: &str, value: Option<&Value>, neutral: &str) -> ApiResult<()> {
    let is_neutral = |value: &Value| match value.as_f64() {
        Some(number) => neutral.parse() == Ok(number),
        None => serde_json::from_str::<Value>(neutral).is_ok_and(|neutral| neutral == *value),
    };
    if value.is_none_or(|value| value.is_null() || is_neutral(value)) {
        return Ok(());
    }
    let problem = format!("is not supported here; leave it out, or send {neutral}");
    Err(ApiError::unsupported(name, problem))
}
