//! The objects of `/v1/chat/completions` and `/v1/completions`. A whole reply is written as one
//! large update.

use axum::response::sse::Event;
use serde::Serialize;
use serde_json::{Value, json};
use trefoil::{FinishReason, Part};

use super::{Writer, unix_time};
use crate::reply::logprobs::{ScoredToken, Scores};
use crate::reply::plan::{Api, Plan};
use crate::reply::run::Update;

pub(super) struct Completions {
    is_chat: bool,
    streams: bool,
    streams_usage: bool,
    has_logprobs: bool,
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
    has_role: bool,
    calls: usize,
    characters: isize,
}

#[derive(Serialize)]
struct Object {
    #[serde(flatten)]
    fields: Value,
    choices: Vec<Choice>,
}

#[derive(Serialize)]
struct Choice {
    #[serde(flatten)]
    fields: Value,
    logprobs: Option<Scores>,
}

impl Writer for Completions {
    fn whole(&mut self, choices: Vec<Update>) -> String {
        let choices = choices.into_iter().map(|total| self.choice(total)).collect();
        self.object(choices, true)
    }

    fn events(&mut self, update: Update) -> Vec<Event> {
        let choices = [self.opening(update.index), Some(self.choice(update))].into_iter().flatten();
        choices.map(|choice| Event::default().data(self.object(vec![choice], false))).collect()
    }

    fn last_events(&mut self) -> Vec<Event> {
        let usage = self.streams_usage.then(|| self.object(Vec::new(), true));
        usage.into_iter().chain(["[DONE]".to_owned()]).map(|it| Event::default().data(it)).collect()
    }
}

impl Completions {
    pub(super) fn new(plan: &Plan, model: &str, streams_usage: bool) -> Self {
        let is_chat = matches!(plan.api, Api::Chat { .. });
        Self {
            is_chat,
            streams: plan.streams,
            streams_usage,
            has_logprobs: plan.has_logprobs,
            id: plan.id.clone(),
            created: unix_time(),
            model: model.to_owned(),
            n: plan.n,
            choices: vec![Written::default(); plan.choices()],
            prompt_tokens: 0,
            cached_tokens: 0,
            completion_tokens: 0,
        }
    }

    /// The JSON of a response or a chunk.
    fn object(&self, choices: Vec<Choice>, with_usage: bool) -> String {
        let kind = match self.is_chat {
            true if self.streams => "chat.completion.chunk",
            true => "chat.completion",
            false => "text_completion",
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
        } else if self.streams_usage {
            fields["usage"] = Value::Null;
        }
        serde_json::to_string(&Object { fields, choices }).expect("every key is a string")
    }

    /// The choice that opens a streamed chat reply, if `index` has had none. The `openai` package
    /// counts the log-probabilities of a first chunk twice, so this one carries nothing else.
    fn opening(&mut self, index: usize) -> Option<Choice> {
        let is_first = !std::mem::replace(&mut self.choices[index].has_role, true);
        (is_first && self.is_chat).then(|| {
            let delta = json!({ "role": "assistant", "content": "" });
            let fields = json!({ "index": index, "delta": delta, "finish_reason": null });
            Choice { fields, logprobs: None }
        })
    }

    fn choice(&mut self, update: Update) -> Choice {
        let Update { index, usage, echo, mut echoed_tokens, parts, tokens, ending } = update;
        let written = &mut self.choices[index];
        let mut message = message(parts, written, self.streams);
        let (key, body, logprobs) = if self.is_chat {
            (if self.streams { "delta" } else { "message" }, message, Scores::of_chat(tokens))
        } else {
            let mut text = echo.unwrap_or_default();
            // The prompt's tokens may start with what its text lacks, such as BOS.
            let spelled: isize = echoed_tokens.iter().map(ScoredToken::characters).sum();
            written.characters += text.chars().count() as isize - spelled;
            text += message["content"].take().as_str().unwrap_or_default();
            echoed_tokens.extend(tokens);
            ("text", text.into(), Scores::of_completion(echoed_tokens, &mut written.characters))
        };
        let reason = ending.as_ref().map(|ending| match ending.reason {
            FinishReason::Stop if written.calls > 0 => "tool_calls",
            FinishReason::Stop => "stop",
            _ => "length",
        });
        let mut fields = json!({ "index": index, key: body, "finish_reason": reason });
        if let Some(ending) = ending {
            self.completion_tokens += usage.generated_tokens;
            if index % self.n == 0 {
                self.prompt_tokens += usage.prompt_tokens;
                self.cached_tokens += usage.cached_tokens;
            }
            ending.add_to(&mut fields);
        }
        Choice { fields, logprobs: self.has_logprobs.then_some(logprobs) }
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
            Part::Answer(more) => text.push_str(&more),
            Part::Call(call) => {
                let arguments = Value::Object(call.arguments).to_string();
                let mut call = json!({
                    "id": call.id, "type": "function",
                    "function": { "name": call.name, "arguments": arguments },
                });
                if is_delta {
                    call["index"] = written.calls.into();
                }
                written.calls += 1;
                calls.push(call);
            }
            _ => {}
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
