//! The Responses API's object, and the events that build it.

use axum::response::sse::Event;
use serde_json::{Value, json};
use trefoil::{FinishReason, Part, ToolCall, Usage};

use super::{Writer, append, typed_event, unique_id, unix_time};
use crate::error::ApiError;
use crate::reply::run::{Ending, Update};

const THOUGHT: &str = "reasoning_text";
const ANSWER: &str = "output_text";

pub(super) struct Responses {
    /// As it stands, with the items that are done.
    response: Value,
    done: usize,
    /// The item that is being written. It has one part, of either kind.
    open: Option<Value>,
    /// What a stream has yet to send.
    events: Vec<Value>,
    sequence_number: usize,
}

impl Responses {
    /// `repeated` has the request's fields that a response repeats.
    pub(super) fn new(id: &str, model: &str, repeated: Value) -> Self {
        let mut response = json!({
            "id": id, "object": "response", "created_at": unix_time(), "model": model,
            "status": "in_progress", "error": null, "incomplete_details": null, "output": [],
            "usage": null,
        });
        extend(&mut response, repeated);
        let mut this =
            Self { response, done: 0, open: None, events: Vec::new(), sequence_number: 0 };
        this.emit_response("created");
        this.emit_response("in_progress");
        this
    }

    fn emit(&mut self, kind: &str, fields: Value) {
        let mut event =
            json!({ "type": format!("response.{kind}"), "sequence_number": self.sequence_number });
        self.sequence_number += 1;
        extend(&mut event, fields);
        self.events.push(event);
    }

    fn emit_response(&mut self, kind: &str) {
        self.emit(kind, json!({ "response": self.response }));
    }

    fn emit_item(&mut self, kind: &str, item: &Value) {
        self.emit(kind, json!({ "output_index": self.done, "item": item }));
    }

    /// An event about something within `item`.
    fn emit_within(&mut self, item: &Value, kind: &str, mut fields: Value) {
        extend(&mut fields, json!({ "item_id": item["id"], "output_index": self.done }));
        if item.get("content").is_some() {
            fields["content_index"] = 0.into();
        }
        self.emit(kind, fields);
    }

    fn update(&mut self, update: Update) {
        let mut logprobs = json!(update.tokens);
        for part in update.parts {
            match part {
                Part::Thought(text) => self.add_text(THOUGHT, &text, None),
                Part::Answer(text) => {
                    self.add_text(ANSWER, &text, Some(std::mem::replace(&mut logprobs, json!([]))));
                }
                Part::Call(call) => self.add_call(call),
                _ => {}
            }
        }
        if let Some(ending) = update.ending {
            self.end(ending, update.usage);
        }
    }

    fn add_text(&mut self, kind: &str, text: &str, logprobs: Option<Value>) {
        let open = self.open.take_if(|item| item["content"][0]["type"] == kind);
        let mut item = open.unwrap_or_else(|| self.open_item(kind));
        let part = &mut item["content"][0];
        append(&mut part["text"], text);
        let mut delta = json!({ "delta": text });
        if let (Some(Value::Array(more)), Some(Value::Array(all))) =
            (logprobs, part.get_mut("logprobs"))
        {
            delta["logprobs"] = json!(more);
            all.extend(more);
        }
        self.emit_within(&item, &format!("{kind}.delta"), delta);
        self.open = Some(item);
    }

    fn open_item(&mut self, kind: &str) -> Value {
        self.close_item("completed");
        let (mut item, part) = match kind {
            THOUGHT => (
                json!({ "id": unique_id("rs_"), "type": "reasoning", "summary": [] }),
                json!({ "type": kind, "text": "" }),
            ),
            _ => (
                json!({ "id": unique_id("msg_"), "type": "message", "role": "assistant" }),
                json!({ "type": kind, "text": "", "annotations": [], "logprobs": [] }),
            ),
        };
        extend(&mut item, json!({ "status": "in_progress", "content": [] }));
        self.emit_item("output_item.added", &item);
        self.emit_within(&item, "content_part.added", json!({ "part": part }));
        item["content"] = json!([part]);
        item
    }

    fn close_item(&mut self, status: &str) {
        let Some(item) = self.open.take() else { return };
        let part = &item["content"][0];
        let mut text = json!({ "text": part["text"] });
        if let Some(logprobs) = part.get("logprobs") {
            text["logprobs"] = logprobs.clone();
        }
        self.emit_within(
            &item,
            &format!("{}.done", part["type"].as_str().unwrap_or_default()),
            text,
        );
        self.emit_within(&item, "content_part.done", json!({ "part": part }));
        self.finish_item(item, status);
    }

    fn finish_item(&mut self, mut item: Value, status: &str) {
        item["status"] = status.into();
        self.emit_item("output_item.done", &item);
        self.response["output"].as_array_mut().expect("it was made a list").push(item);
        self.done += 1;
    }

    fn add_call(&mut self, call: ToolCall) {
        self.close_item("completed");
        let mut item = json!({
            "id": unique_id("fc_"), "type": "function_call", "status": "in_progress",
            "call_id": call.id, "name": call.name, "arguments": "",
        });
        self.emit_item("output_item.added", &item);
        let arguments = Value::Object(call.arguments).to_string();
        self.emit_within(&item, "function_call_arguments.delta", json!({ "delta": arguments }));
        let whole = json!({ "name": call.name, "arguments": arguments });
        self.emit_within(&item, "function_call_arguments.done", whole);
        item["arguments"] = arguments.into();
        self.finish_item(item, "completed");
    }

    fn end(&mut self, ending: Ending, usage: Usage) {
        let is_whole = ending.reason == FinishReason::Stop;
        let status = if is_whole { "completed" } else { "incomplete" };
        // Agents take a response without a message or a call for a turn that is not over.
        if self.done == 0 && self.open.is_none() {
            self.open = Some(self.open_item(ANSWER));
        }
        self.close_item(status);
        let outcome = json!({
            "status": status,
            "incomplete_details": (!is_whole).then(|| json!({ "reason": "max_output_tokens" })),
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": { "cached_tokens": usage.cached_tokens, "cache_write_tokens": 0 },
                "output_tokens": usage.generated_tokens,
                "output_tokens_details": { "reasoning_tokens": usage.thought_tokens },
                "total_tokens": usage.prompt_tokens + usage.generated_tokens,
            },
        });
        extend(&mut self.response, outcome);
        ending.add_to(&mut self.response);
        self.emit_response(status);
    }
}

/// Sets the fields of `more` in `object`.
fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

impl Writer for Responses {
    fn whole(&mut self, mut choices: Vec<Update>) -> String {
        self.update(choices.remove(0));
        self.response.to_string()
    }

    fn events(&mut self, update: Update) -> Vec<Event> {
        self.update(update);
        self.events.drain(..).map(|event| typed_event(&event)).collect()
    }

    fn error_event(&mut self, error: &ApiError) -> Event {
        let error = json!({ "code": "server_error", "message": error.message });
        extend(&mut self.response, json!({ "status": "failed", "error": error }));
        self.emit_response("failed");
        typed_event(&self.events.pop().unwrap_or_default())
    }
}
