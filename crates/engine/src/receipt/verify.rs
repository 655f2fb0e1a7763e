//! Checking a receipt, one level after another.

use std::fmt;

use serde::Serialize;
use serde_json::Value;
use trefoil_text::one_line;

use super::failure::{Failure, Stop, require};
use super::{format_1, names, pooled, replay, work};
use crate::api::Model;
use crate::loaded::LoadedModel;
use crate::types::Result;
use crate::types::receipt::{ARITHMETIC_VERSION, Build, Document, FORMAT_VERSION, PooledDocument};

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
}

/// Checks receipts: ours at every level, and other engines' by schema 1.0.0's rules.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verifier<'a> {
    allow_float: bool,
    model: Option<&'a Model>,
}

impl<'a> Verifier<'a> {
    /// Also accepts a run on float weights, which has no quantized kernel to name.
    #[must_use]
    pub fn allow_float(self, allow_float: bool) -> Self {
        Self { allow_float, ..self }
    }

    /// Goes on to replay the run with this model, in batched passes. Options that change the bits
    /// are taken from the receipt, not from how the model was loaded.
    #[must_use]
    pub fn replay_with(self, model: &'a Model) -> Self {
        Self { model: Some(model), ..self }
    }

    /// Checks a receipt's JSON as far as it can. A bad receipt is a [`Report::failure`]; an error
    /// means that this machine could not do the replay.
    pub fn verify(&self, json: &str) -> Result<Report> {
        let mut report = Report::default();
        match self.climb(json, &mut report) {
            Ok(()) => {}
            Err(Stop::Broken(Failure { rule, message })) => {
                report.failure = Some(Failure { rule, message: one_line(&message) })
            }
            Err(Stop::Skipped(reason)) => report.skipped = Some(one_line(&reason)),
            Err(Stop::Error(error)) => return Err(error),
        }
        Ok(report)
    }

    fn climb(&self, json: &str, report: &mut Report) -> Result<(), Stop> {
        let value: Value = serde_json::from_str(json).map_err(|error| Failure {
            rule: "json",
            message: format!(
                "the file is {}: {error}",
                if error.is_eof() { "cut off" } else { "not JSON" }
            ),
        })?;
        names::check(&value, self.allow_float)?;
        report.level = Some(Level::Names);

        if ["format_version", "work", "state_digest"].iter().all(|field| value.get(field).is_none())
        {
            return Err(Stop::Skipped("names only: the receipt has no counts of work".to_owned()));
        }
        if let Some(version) =
            value["format_version"].as_u64().filter(|&version| version > FORMAT_VERSION.into())
        {
            return Err(Stop::Skipped(format!(
                "its format, version {version}, is newer than this release's {FORMAT_VERSION}"
            )));
        }
        if value.get("task").is_some() {
            let document: PooledDocument =
                serde_path_to_error::deserialize(&value).map_err(Failure::of("fields"))?;
            pooled::check_work(&document)?;
            report.level = Some(Level::Work);
            pooled::replay(
                &document,
                self.model_for(document.arithmetic_version, &document.build)?,
            )?;
        } else {
            let document = read_fields(&value)?;
            work::check(&document)?;
            report.level = Some(Level::Work);
            let loaded = self.model_for(document.arithmetic_version, &document.build)?;
            report.screen_misses = replay::check(&document, loaded)?;
        }
        report.level = Some(Level::Replay);
        Ok(())
    }

    /// The model to replay with, if there is to be a replay.
    fn model_for(&self, arithmetic_version: u32, build: &Build) -> Result<&LoadedModel, Stop> {
        let model =
            self.model.ok_or_else(|| Stop::Skipped("no replay was asked for".to_owned()))?;
        if arithmetic_version != ARITHMETIC_VERSION {
            return Err(Stop::Skipped(format!(
                "it was made with arithmetic version {arithmetic_version}, and this release has version \
                 {ARITHMETIC_VERSION}; replay it with release {:?}",
                build.version
            )));
        }
        Ok(&model.loaded)
    }
}

/// The fields of a receipt in any format that we know.
fn read_fields(value: &Value) -> Result<Document, Failure> {
    let mut document: Document =
        serde_path_to_error::deserialize(value).map_err(Failure::of("fields"))?;
    if document.format_version < 2 {
        document.model.layers = format_1::layers(&document.model.shape);
        document.options = None;
    } else {
        require!(document.options.is_some(), "fields", "missing field `options`");
    }
    Ok(document)
}
