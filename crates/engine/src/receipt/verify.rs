//! Checking a receipt, one level after another.

use serde_json::{Value, json};
use trefoil_text::one_line;

use super::failure::{Failure, Stop, require};
use super::report::{Level, Report};
use super::values::{self, Common};
use super::{format_1, names, pooled, replay, work};
use crate::api::Model;
use crate::loaded::LoadedModel;
use crate::types::Result;
use crate::types::receipt::{ARITHMETIC_VERSION, Build, Document, FORMAT_VERSION, PooledDocument};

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
        self.model.map_or(Ok(()), Model::check_files)?;
        let mut report = Report::default();
        let outcome = self.climb(json, &mut report);
        self.model.map_or(Ok(()), Model::check_files)?;
        match outcome {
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
        let float_kernel = names::check(&value)?.filter(|_| !self.allow_float);
        let Some(id) = float_kernel else { return self.climb_from_names(&value, report) };
        // Its owner should learn whether the floats are all that stands in the way.
        let verifier = Verifier { allow_float: true, model: None };
        let message = match verifier.climb_from_names(&value, &mut Report::default()) {
            Err(Stop::Broken(other)) => {
                format!("{id:?} ran on float weights, which needs --allow-float; besides, {other}")
            }
            _ => format!(
                "nothing is wrong with this run, as far as can be told without a replay. Its model has \
                 float weights ({id:?}), which pass only with --allow-float"
            ),
        };
        Err(Failure { rule: "quantized_kernel", message }.into())
    }

    fn climb_from_names(&self, value: &Value, report: &mut Report) -> Result<(), Stop> {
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
        let read = if value.get("task").is_some() {
            let it: PooledDocument =
                serde_path_to_error::deserialize(value).map_err(Failure::of("fields"))?;
            pooled::check_work(&it)?;
            let versions = [it.format_version, it.arithmetic_version];
            let PooledDocument { timestamp, backend, model, cpu, .. } = &it;
            values::check_common(Common { timestamp, backend, model, cpu, versions })?;
            report.level = Some(Level::Work);
            report.verified =
                Some(pooled::replay(&it, self.model_for(it.arithmetic_version, &it.build)?)?);
            json!(it)
        } else {
            let it = read_fields(value)?;
            work::check(&it)?;
            let versions = [it.format_version, it.arithmetic_version];
            let Document { timestamp, backend, model, cpu, .. } = &it;
            values::check_common(Common { timestamp, backend, model, cpu, versions })?;
            values::check_reply(&it)?;
            report.level = Some(Level::Work);
            replay::check(&it, self.model_for(it.arithmetic_version, &it.build)?, report)?;
            json!(it)
        };
        report.list_unchecked(value, &read);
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
    let is_new = document.format_version >= 2;
    for (field, is_there) in [
        ("options", document.options.is_some()),
        ("model.layers", !document.model.layers.is_empty()),
        ("prompt_text", document.prompt_text.is_some()),
        ("generated_text", document.generated_text.is_some()),
    ] {
        require!(is_there || !is_new, "fields", "missing field `{field}`");
        require!(is_new || !is_there, "fields", "format 1 has no field `{field}`");
    }
    if !is_new {
        let has_later = !document.suppressed_tokens.is_empty() || document.rows.scored_prompt;
        require!(!has_later, "fields", "format 1 neither suppresses tokens nor scores a prompt");
        document.model.layers = format_1::layers(&document.model.shape);
    }
    Ok(document)
}
