//! OpenAI's response objects. A whole reply is written as one large update.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use serde::Serialize;
use serde_json::{Value, json};
use trefoil::FinishReason;

use super::logprobs::Scores;
use super::parser::Part;
use super::plan::{Endpoint, Style};
use super::run::Update;

pub(super) struct Writer {
    style: Style,
    id: String,
    created: u64,
    model: String,
    n: usize,
    choices: Vec<Written>,
    prompt_tokens: usize,
    cached_tokens: usize,
    completion_tokens: usize,
}

/// What has been written of a choice.
#[derive(Clone, Default)]
struct Written {
    role: bool,
    calls: usize,
    characters: usize,
}

#[derive(Serialize)]
struct Object {
    #[serde(flatten)]
    fields: Value,
    choices: Vec<Choice>,
}

#[derive(Serialize)]
pub(super) struct Choice {
    #[serde(flatten)]
    fields: Value,
    logprobs: Option<Scores>,
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

fn unique_id(prefix: &str) -> String {
    format!("{prefix}{:016x}", RandomState::new().hash_one(()))
}

impl Writer {
    pub(super) fn new(style: Style, model: &str, n: usize, choices: usize) -> Self {
        Self {
            style,
            id: unique_id(if style.endpoint == Endpoint::Chat { "chatcmpl-" } else { "cmpl-" }),
            created: unix_time(),
            model: model.to_owned(),
            n,
            choices: vec![Written::default(); choices],
            prompt_tokens: 0,
            cached_tokens: 0,
            completion_tokens: 0,
        }
    }

    /// The JSON of a response or a chunk.
    pub(super) fn object(&self, choices: Vec<Choice>, with_usage: bool) -> String {
        let kind = match self.style.endpoint {
            Endpoint::Chat if self.style.streams => "chat.completion.chunk",
            Endpoint::Chat => "chat.completion",
            Endpoint::Completion => "text_completion",
        };
        let mut fields =
            json!({ "id": self.id, "object": kind, "created": self.created, "model": self.model });
        if with_usage {
            fields["usage"] = json!({
                "prompt_tokens": self.prompt_tokens,
                "completion_tokens": self.completion_tokens,
                "total_tokens": self.prompt_tokens + self.completion_tokens,
                "prompt_tokens_details": { "cached_tokens": self.cached_tokens },
            });
        } else if self.style.streams_usage {
            fields["usage"] = Value::Null;
        }
        serde_json::to_string(&Object { fields, choices }).expect("every key is a string")
    }

    /// The choice that opens a streamed chat reply, if `index` has had none. The `openai` package
    /// counts the log-probabilities of a first chunk twice, so this one carries nothing else.
    pub(super) fn opening(&mut self, index: usize) -> Option<Choice> {
        let is_first = !std::mem::replace(&mut self.choices[index].role, true);
        (is_first && self.style.endpoint == Endpoint::Chat).then(|| {
            let delta = json!({ "role": "assistant", "content": "" });
            let fields = json!({ "index": index, "delta": delta, "finish_reason": null });
            Choice { fields, logprobs: None }
        })
    }

    pub(super) fn choice(&mut self, update: Update) -> Choice {
        let Update { index, parts, tokens, ending } = update;
        let style = self.style;
        let written = &mut self.choices[index];
        let mut message = message(parts, written, style.streams);
        let (key, body, logprobs) = match style.endpoint {
            Endpoint::Completion => {
                let text = message.get_mut("content").map_or(json!(""), Value::take);
                ("text", text, Scores::of_completion(tokens, &mut written.characters))
            }
            Endpoint::Chat if style.streams => ("delta", message, Scores::of_chat(tokens)),
            Endpoint::Chat => ("message", message, Scores::of_chat(tokens)),
        };
        let reason = ending.as_ref().map(|ending| match ending.reason {
            FinishReason::Stop if written.calls > 0 => "tool_calls",
            FinishReason::Stop => "stop",
            _ => "length",
        });
        let mut fields = json!({ "index": index, key: body, "finish_reason": reason });
        if let Some(ending) = ending {
            self.completion_tokens += ending.usage.generated_tokens;
            if index % self.n == 0 {
                self.prompt_tokens += ending.usage.prompt_tokens;
                self.cached_tokens += ending.usage.cached_tokens;
            }
            fields["trefoil"] = ending.details;
            if let Some(receipt) = ending.receipt {
                fields["receipt"] = receipt;
            }
        }
        Choice { fields, logprobs: style.has_logprobs.then_some(logprobs) }
    }
}

/// A whole message, or a delta.
fn message(parts: Vec<Part>, written: &mut Written, is_delta: bool) -> Value {
    let mut thought = String::new();
    let mut text = String::new();
    let mut calls = Vec::new();
    for part in parts {
        match part {
            Part::Thought(more) => thought.push_str(&more),
            Part::Text(more) => text.push_str(&more),
            Part::Call(call) => {
                let arguments = Value::Object(call.arguments).to_string();
                let mut call = json!({
                    "id": unique_id("call_"), "type": "function",
                    "function": { "name": call.name, "arguments": arguments },
                });
                if is_delta {
                    call["index"] = written.calls.into();
                }
                written.calls += 1;
                calls.push(call);
            }
        }
    }
    let mut message = match is_delta {
        true => json!({}),
        false => json!({ "role": "assistant", "content": calls.is_empty().then_some("") }),
    };
    for (key, text) in [("content", text), ("reasoning_content", thought)] {
        if !text.is_empty() {
            message[key] = text.into();
        }
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}
