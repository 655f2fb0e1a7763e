//! Each API's responses, from the same updates.

mod anthropic;
mod infill;
mod openai;
mod responses;

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use axum::response::sse::Event;
use serde_json::Value;

use super::plan::{Api, Plan};
use super::run::Update;
use crate::error::ApiError;

/// Writes one response.
pub(super) trait Writer: Send {
    /// The body, from each choice's updates added up.
    fn whole(&mut self, choices: Vec<Update>) -> String;

    /// The next events of a stream.
    fn events(&mut self, update: Update) -> Vec<Event>;

    /// Those that follow the last update.
    fn last_events(&mut self) -> Vec<Event> {
        Vec::new()
    }

    /// The event that ends a stream which has failed.
    fn error_event(&mut self, error: &ApiError) -> Event {
        Event::default().data(error.to_json().to_string())
    }
}

pub(super) fn writer(plan: &Plan, model: &str) -> Box<dyn Writer> {
    match &plan.api {
        Api::Chat { streams_usage } | Api::Completion { streams_usage } => {
            Box::new(openai::Completions::new(plan, model, *streams_usage))
        }
        Api::Responses { repeated } => {
            Box::new(responses::Responses::new(&plan.id, model, repeated.clone()))
        }
        Api::Anthropic => Box::new(anthropic::Messages::new(&plan.id, model)),
        Api::Infill { fields } => Box::new(infill::Infill {
            fields: fields.clone(),
            id: plan.id.clone(),
            model: model.to_owned(),
        }),
    }
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

pub(crate) fn unique_id(prefix: &str) -> String {
    format!("{prefix}{:016x}", RandomState::new().hash_one(()))
}

/// An event that is named for its data's `type`.
fn typed_event(data: &Value) -> Event {
    Event::default().event(data["type"].as_str().unwrap_or_default()).data(data.to_string())
}

/// Appends to a string within an object.
fn append(text: &mut Value, more: &str) {
    if let Value::String(text) = text {
        text.push_str(more);
    }
}
