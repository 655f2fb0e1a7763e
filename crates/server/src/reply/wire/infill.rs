//! llama.cpp's objects, for `/infill`.

use axum::response::sse::Event;
use serde_json::{Value, json};
use trefoil::{FinishReason, Message};

use super::Writer;
use crate::reply::run::Update;

pub(super) struct Infill {
    pub(super) fields: Vec<String>,
    pub(super) id: String,
    pub(super) model: String,
}

impl Infill {
    fn object(&self, update: Update) -> Value {
        let Update { parts, usage, ending, .. } = update;
        let mut message = Message::default();
        parts.iter().for_each(|part| message.add(part));
        let Some(ending) = ending else {
            return json!({ "content": message.content, "stop": false });
        };
        let stop_type = match (ending.reason, &ending.stop_string) {
            (FinishReason::Stop, Some(_)) => "word",
            (FinishReason::Stop, None) => "eos",
            _ => "limit",
        };
        let timing = ending.timing;
        let mut object = json!({
            "content": message.content,
            "stop": true,
            "id": self.id,
            "model": self.model,
            "stop_type": stop_type,
            "stopping_word": ending.stop_string.as_deref().unwrap_or_default(),
            "truncated": false,
            "tokens_evaluated": usage.prompt_tokens,
            "tokens_cached": usage.cached_tokens,
            "tokens_predicted": usage.generated_tokens,
            "timings": {
                "prompt_n": usage.prompt_tokens - usage.cached_tokens,
                "prompt_ms": timing.first_token.as_secs_f64() * 1e3,
                "prompt_per_second": timing.prefill_tokens_per_second,
                "predicted_n": usage.generated_tokens,
                "predicted_ms": (timing.total - timing.first_token).as_secs_f64() * 1e3,
                "predicted_per_second": timing.tokens_per_second,
            },
        });
        ending.add_to(&mut object);
        if self.fields.is_empty() {
            return object;
        }
        self.fields
            .iter()
            .filter_map(|path| Some((path, object.pointer(&format!("/{path}"))?.clone())))
            .collect()
    }
}

impl Writer for Infill {
    fn whole(&mut self, mut choices: Vec<Update>) -> String {
        self.object(choices.remove(0)).to_string()
    }

    fn events(&mut self, update: Update) -> Vec<Event> {
        vec![Event::default().data(self.object(update).to_string())]
    }
}
