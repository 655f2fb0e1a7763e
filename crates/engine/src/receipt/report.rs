//! What a check has found, and what it has not looked at.

use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::failure::Failure;
use crate::types::receipt::Document;
use crate::types::{FinishReason, Sampling, Task};

/// The fields that no replay reproduces. The counts among them must still add up.
const OWN_REPORT: [&str; 13] = [
    "schema_version",
    "timestamp",
    "deterministic",
    "environment",
    "model.path",
    "tokens_per_second",
    "build",
    "cpu",
    "kernels",
    "work",
    "passes",
    "rows",
    "head_rows",
];

/// How much of a receipt has been checked. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    /// It names a real quantized kernel. Anyone can type that.
    Names,
    /// Its counts are what the layers that it states and the tokens require. That catches a mock or a
    /// skipped layer, but not a forger.
    Work,
    /// This model, given that prompt and those settings, gives those tokens and hidden states.
    Replay,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Names => "names",
            Self::Work => "work",
            Self::Replay => "replay",
        })
    }
}

/// The result of a check.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The highest level that held.
    pub level: Option<Level>,
    /// The rule that the next level found broken, if any.
    pub failure: Option<Failure>,
    /// Why the next level was not tried, if it was not.
    pub skipped: Option<String>,
    /// The tokens, by index in the reply, where the head's screen hid the full head's choice. The
    /// replay reproduced each with the screen, so they are misses, not forgeries.
    pub screen_misses: Vec<usize>,
    /// What a replay has shown. Without one, no token has been checked.
    pub verified: Option<Verified>,
    /// After a replay, the fields that could be otherwise and still pass: the run's own report,
    /// [`Report::SETTINGS`], and any that this release does not know.
    pub unchecked: Vec<String>,
    /// Where an older receipt differs from what this release would write.
    pub notes: Vec<String>,
}

impl Report {
    /// The fields under which a replay runs. It shows that they give the reply, not that they were
    /// the run's: other values may give the same.
    pub const SETTINGS: [&str; 5] =
        ["sampling", "constraint", "stop_strings", "tokens_requested", "options"];

    /// Lists what a replay of `given` leaves unchecked. `read` is what we understood of it.
    pub(super) fn list_unchecked(&mut self, given: &Value, read: &Value) {
        let is_given =
            |field: &&str| given.pointer(&format!("/{}", field.replace('.', "/"))).is_some();
        let was_interrupted =
            ["cancelled", "deadline"].iter().any(|it| given["finish_reason"] == *it);
        let known = OWN_REPORT.into_iter().chain(was_interrupted.then_some("finish_reason"));
        self.unchecked.extend(known.chain(Self::SETTINGS).filter(is_given).map(str::to_owned));
        list_unknown(given, read, "", &mut self.unchecked);
    }
}

fn list_unknown(given: &Value, read: &Value, path: &str, unknown: &mut Vec<String>) {
    for (key, inner) in given.as_object().into_iter().flatten() {
        match read.get(key) {
            Some(read) => list_unknown(inner, read, &format!("{path}{key}."), unknown),
            None => unknown.push(trefoil_text::one_line(&format!("{path}{key}"))),
        }
    }
    let items = given.as_array().into_iter().flatten().zip(read.as_array().into_iter().flatten());
    for (index, (given, read)) in items.enumerate().filter(|(_, (given, _))| given.is_object()) {
        list_unknown(given, read, &format!("{path}{index}."), unknown);
    }
}

/// What a replay has shown. Its texts are decoded from the tokens, not copied from the receipt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// The model that did the replay.
    pub model: String,
    /// Its SHA-256, which is also the receipt's.
    pub sha256: String,
    /// What it was asked for.
    pub task: Task,
    /// The prompt as the model saw it, with the names of special tokens.
    pub prompt: Option<String>,
    /// The reply.
    pub reply: Option<String>,
    /// Why that ended.
    pub finish_reason: Option<FinishReason>,
    /// How tokens were drawn.
    pub sampling: Map<String, Value>,
    /// Whatever else shaped the reply, by name: a schema or a grammar, biases, penalties and stop
    /// strings. With any of these, it is not simply what the model had to say.
    pub steering: Map<String, Value>,
    /// The texts that were embedded or ranked, in place of a prompt and a reply.
    pub inputs: Vec<String>,
}

impl Verified {
    pub(super) fn new(model: &str, sha256: &str, task: Task) -> Self {
        Self {
            model: model.to_owned(),
            sha256: sha256.to_owned(),
            task,
            prompt: None,
            reply: None,
            finish_reason: None,
            sampling: Map::new(),
            steering: Map::new(),
            inputs: Vec::new(),
        }
    }

    /// Sorts a receipt's settings into `sampling` and `steering`.
    pub(super) fn add_settings(&mut self, receipt: &Document) {
        // Through text, so that an f32 keeps its short form.
        let fields = |sampling: &Sampling| -> Map<_, _> {
            serde_json::to_string(sampling)
                .and_then(|it| serde_json::from_str(&it))
                .unwrap_or_default()
        };
        if let Value::Object(constraint) = json!(receipt.constraint) {
            self.steering = constraint;
        }
        let neutral = fields(&Sampling::default());
        for (name, value) in fields(&receipt.sampling) {
            if !(name == "logit_bias" || name.ends_with("_penalty")) {
                self.sampling.insert(name, value);
            } else if value != neutral[&name] {
                self.steering.insert(name, value);
            }
        }
        if !receipt.stop_strings.is_empty() {
            self.steering.insert("stop_strings".to_owned(), json!(receipt.stop_strings));
        }
    }
}
