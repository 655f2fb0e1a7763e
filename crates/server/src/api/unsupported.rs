//! Fields of OpenAI's, llama.cpp's and vLLM's APIs that would change the answer, and that we do not
//! act on. Ignoring one would give a wrong answer without a word.

use serde_json::Value;

use super::Fields;
use crate::error::{ApiError, ApiResult};

/// Each with the JSON of the value that changes nothing, which is accepted.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("add_generation_prompt", "true"),
    ("allowed_token_ids", "null"),
    ("audio", "null"),
    ("bad_words", "[]"),
    ("best_of", "1"),
    ("chat_template", "null"),
    ("continue_final_message", "false"),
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
    ("lora", "[]"),
    ("min_tokens", "0"),
    ("mirostat", "0"),
    ("modalities", "[\"text\"]"),
    ("n_predict", "-1"),
    ("prompt_logprobs", "null"),
    ("repeat_last_n", "64"),
    ("samplers", "null"),
    ("stop_token_ids", "[]"),
    ("structured_outputs", "null"),
    ("suffix", "\"\""),
    ("tfs_z", "1"),
    ("top_a", "0"),
    ("truncate_prompt_tokens", "null"),
    ("typical_p", "1"),
    ("use_beam_search", "false"),
    ("verbosity", "\"medium\""),
    ("web_search_options", "null"),
    ("xtc_probability", "0"),
    // Chat takes these first, so they are left only in a request for a plain completion.
    ("chat_template_kwargs", "{}"),
    ("enable_thinking", "false"),
    ("reasoning_effort", "\"none\""),
    ("tool_choice", "\"none\""),
    ("tools", "[]"),
    ("top_logprobs", "0"),
];

pub(super) fn refuse(fields: &Fields) -> ApiResult<()> {
    let is_same = |value: &Value, json: &str| match value.as_f64() {
        Some(number) => json.parse() == Ok(number),
        None => serde_json::from_str::<Value>(json).is_ok_and(|neutral| neutral == *value),
    };
    for (name, neutral) in UNSUPPORTED {
        if fields.peek(name).is_some_and(|value| !is_same(value, neutral)) {
            let problem = format!("is not supported here; leave it out, or send {neutral}");
            return Err(ApiError::unsupported(name, problem));
        }
    }
    Ok(())
}
