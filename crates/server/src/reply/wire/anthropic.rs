//! Anthropic's message, and the events that build it.

use axum::response::sse::Event;
use serde_json::{Value, json};
use trefoil::{FinishReason, Part, Usage};

use super::{Writer, append, typed_event};
use crate::error::ApiError;
use crate::reply::run::{Ending, Update};

/// Clients send a thought back only if it has a signature. Nothing here checks it.
const SIGNATURE: &str = "unsigned";

pub(super) struct Messages {
    /// As it stands, but for its content.
    message: Value,
    blocks: Vec<Value>,
    has_started: bool,
    /// What a stream has yet to send.
    events: Vec<Value>,
}

impl Messages {
    pub(super) fn new(id: &str, model: &str) -> Self {
        let message = json!({
            "id": id, "type": "message", "role": "assistant", "model": model,
            "content": [], "stop_reason": null, "stop_sequence": null,
        });
        Self { message, blocks: Vec::new(), has_started: false, events: Vec::new() }
    }

    fn update(&mut self, update: Update) {
        self.message["usage"] = usage(update.usage);
        if !std::mem::replace(&mut self.has_started, true) {
            self.events.push(json!({ "type": "message_start", "message": self.message }));
        }
        for part in update.parts {
            match part {
                Part::Thought(text) => self.add_text("thinking", &text),
                Part::Answer(text) => self.add_text("text", &text),
                Part::Call(call) => {
                    self.open(json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": {} }));
                    let input = Value::Object(call.arguments);
                    self.delta(
                        json!({ "type": "input_json_delta", "partial_json": input.to_string() }),
                    );
                    self.last_block()["input"] = input;
                }
                _ => {}
            }
        }
        if let Some(ending) = update.ending {
            self.end(ending);
        }
    }

    fn last_block(&mut self) -> &mut Value {
        self.blocks.last_mut().expect("a block has been opened")
    }

    /// `kind` names the block, its field of text, and its deltas.
    fn add_text(&mut self, kind: &str, text: &str) {
        if self.blocks.last().is_none_or(|block| block["type"] != kind) {
            let mut block = json!({ "type": kind, kind: "" });
            if kind == "thinking" {
                block["signature"] = "".into();
            }
            self.open(block);
        }
        append(&mut self.last_block()[kind], text);
        self.delta(json!({ "type": format!("{kind}_delta"), kind: text }));
    }

    fn open(&mut self, block: Value) {
        self.close();
        let index = self.blocks.len();
        self.events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
        self.blocks.push(block);
    }

    fn delta(&mut self, delta: Value) {
        let index = self.blocks.len() - 1;
        self.events.push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
    }

    fn close(&mut self) {
        let Some(index) = self.blocks.len().checked_sub(1) else { return };
        if let Some(signature) = self.blocks[index].get_mut("signature") {
            *signature = SIGNATURE.into();
            self.delta(json!({ "type": "signature_delta", "signature": SIGNATURE }));
        }
        self.events.push(json!({ "type": "content_block_stop", "index": index }));
    }

    fn end(&mut self, ending: Ending) {
        self.close();
        let has_calls = self.blocks.iter().any(|block| block["type"] == "tool_use");
        let (reason, sequence) = match (ending.reason, &ending.stop_string) {
            (FinishReason::Stop, _) if has_calls => ("tool_use", None),
            (FinishReason::Stop, Some(sequence)) => ("stop_sequence", Some(sequence)),
            (FinishReason::Stop, None) => ("end_turn", None),
            _ => ("max_tokens", None),
        };
        let mut delta = json!({ "stop_reason": reason, "stop_sequence": sequence });
        ending.add_to(&mut delta);
        for (key, value) in delta.as_object().into_iter().flatten() {
            self.message[key] = value.clone();
        }
        self.events.push(
            json!({ "type": "message_delta", "delta": delta, "usage": self.message["usage"] }),
        );
        self.events.push(json!({ "type": "message_stop" }));
    }
}

/// In this API, `input_tokens` leaves out the cached ones.
fn usage(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.generated_tokens,
    })
}

impl Writer for Messages {
    fn whole(&mut self, mut choices: Vec<Update>) -> String {
        self.update(choices.remove(0));
        self.message["content"] = std::mem::take(&mut self.blocks).into();
        self.message.to_string()
    }

    fn events(&mut self, update: Update) -> Vec<Event> {
        self.update(update);
        self.events.drain(..).map(|event| typed_event(&event)).collect()
    }

    fn error_event(&mut self, error: &ApiError) -> Event {
        typed_event(&error.to_anthropic_json())
    }
}
