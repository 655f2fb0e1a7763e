//! `trefoil verify-receipt`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, ValueEnum};
use serde_json::{Value, json};
use trefoil::receipt::{Level, Report, Verifier};

use crate::flags::{Format, RunFlags, path};
use crate::input;
use crate::source::{BUILT_IN_NAME, ModelSource, Purpose};
use crate::terminal::{print_json, print_line};

const EXAMPLES: &str = "\
Examples:
  trefoil infer --prompt \"It is a truth\" --receipt run.json
  trefoil verify-receipt run.json --replay
  trefoil verify-receipt run.json --require work --format json";

/// Check a receipt's kernel names and counted work and, if asked, replay its run
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("input").required(true))]
pub(crate) struct Args {
    /// The receipt; - is standard input
    #[arg(value_name = "PATH", group = "input", value_parser = path())]
    receipt: Option<PathBuf>,
    /// The same, as a flag
    #[arg(long, group = "input", value_parser = path())]
    path: Option<PathBuf>,
    /// Run it again here, and compare the tokens and the hidden states
    #[arg(long)]
    replay: bool,
    /// The model to replay with; implies --replay [default: the one that the receipt names, if it
    /// is on this machine]
    #[arg(short, long, value_parser = path())]
    model: Option<PathBuf>,
    /// Fail below this level; replay implies --replay [default: replay with --replay, else names]
    #[arg(long, value_enum, value_name = "LEVEL")]
    require: Option<Required>,
    /// Accept a run on float weights
    #[arg(long)]
    allow_float: bool,
    /// Print a few lines, or one JSON object
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    run: RunFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Required {
    Names,
    Work,
    Replay,
}

pub(super) fn run(args: Args) -> Result<()> {
    let options = args.run.options()?;
    let replay = args.replay || args.model.is_some() || args.require == Some(Required::Replay);
    let required = match (args.require, replay) {
        (Some(Required::Names), _) | (None, false) => Level::Names,
        (Some(Required::Work), _) => Level::Work,
        (Some(Required::Replay), _) | (None, true) => Level::Replay,
    };
    let file = args.receipt.or(args.path).unwrap_or_default();
    let receipt = input::clean_text(&file)?;

    let verifier = Verifier::default().allow_float(args.allow_float);
    let mut report = verifier.verify(&receipt)?;
    // Only a receipt that has come this far is worth loading a model for.
    if replay && report.level == Some(Level::Work) {
        let source = match &args.model {
            Some(model) => ModelSource::named(model, Purpose::Run)?,
            None => model_of(&receipt)?,
        };
        report = verifier.replay_with(&source.load(&options)?).verify(&receipt)?;
    }

    let verdict = judge(&report, required).with_context(|| file.display().to_string());
    let printed = match args.format {
        Format::Human => print_line(describe(&report, verdict.is_ok())),
        Format::Json => {
            let mut object = serde_json::to_value(&report)?;
            object["required"] = json!(required);
            object["passed"] = json!(verdict.is_ok());
            print_json(&object)
        }
    };
    // A closed output must not turn a failure into a pass.
    verdict.and(printed)
}

/// A receipt may be a stranger's, so what it names is never downloaded.
fn model_of(receipt: &str) -> Result<ModelSource> {
    let receipt: Value = serde_json::from_str(receipt)?;
    let name = receipt["model"]["path"].as_str().unwrap_or_default();
    if name == BUILT_IN_NAME {
        return Ok(ModelSource::BuiltIn);
    }
    ensure!(
        Path::new(name).exists(),
        "the receipt's model, {name:?}, is not on this machine; name a copy of it with --model"
    );
    Ok(ModelSource::Path(std::path::absolute(name)?))
}

fn judge(report: &Report, required: Level) -> Result<()> {
    if let Some(failure) = &report.failure {
        bail!("{failure}");
    }
    let reason = report.skipped.as_deref().unwrap_or_default();
    ensure!(report.level >= Some(required), "the level {required} was not reached: {reason}");
    Ok(())
}

fn describe(report: &Report, passed: bool) -> String {
    let reached = match report.level {
        None => "none".to_owned(),
        Some(Level::Names) => "names (it names real kernels, which anyone can type)".to_owned(),
        Some(Level::Work) => "work (its counts fit the model's shape and the tokens)".to_owned(),
        Some(Level::Replay) => "replay (the same results came again, bit for bit)".to_owned(),
        Some(other) => other.to_string(),
    };
    let verdict = if passed { "passed" } else { "FAILED" };
    let mut lines = vec![format!("{verdict}; level reached: {reached}")];
    lines.extend(report.failure.iter().map(|failure| format!("broken rule: {}", failure.rule)));
    lines.extend(report.skipped.iter().map(|reason| format!("went no further: {reason}")));
    if !report.screen_misses.is_empty() {
        lines.push(format!(
            "screen misses: at tokens {:?} of the reply, the full head would have chosen otherwise",
            report.screen_misses
        ));
    }
    lines.join("\n")
}
