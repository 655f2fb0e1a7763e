//! `trefoil verify-receipt`.

mod finding;
mod verdict;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{ArgGroup, ValueEnum};
use serde_json::{Value, json};
use trefoil::receipt::{Level, Report, Verifier};
use trefoil::{Model, ModelOptions};

use self::finding::Found;
use self::verdict::Verdict;
use crate::error::usage;
use crate::flags::{Format, RunFlags, path};
use crate::source::{BUILT_IN_NAME, ModelSource, Purpose};
use crate::terminal::{counted, print_json, print_line, progress_bar};

const EXAMPLES: &str = "\
Examples:
  trefoil infer --prompt \"It is a truth\" --receipt run.json
  trefoil verify-receipt run.json --replay
  trefoil verify-receipt run.json --require work --format json";

/// Check receipts' kernel names and counted work and, if asked, replay their runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("input").required(true))]
pub(crate) struct Args {
    /// A receipt, a server's response, JSON Lines of either, or a folder of such files; - is
    /// standard input
    #[arg(value_name = "PATH", group = "input", value_parser = path())]
    receipts: Vec<PathBuf>,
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
    /// Print for people, or one JSON object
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
    if args.run.quantize.is_some() && args.model.is_none() {
        return Err(usage(
            "--quantize needs --model: the receipt's own model is converted already",
        ));
    }
    let mut options = args.run.options()?;
    options.share_threads = true;
    let replays = args.replay || args.model.is_some() || args.require == Some(Required::Replay);
    let required = match (args.require, replays) {
        (Some(Required::Names), _) | (None, false) => Level::Names,
        (Some(Required::Work), _) => Level::Work,
        (Some(Required::Replay), _) | (None, true) => Level::Replay,
    };
    let mut auditor = Auditor { args: &args, options, replays, required, models: HashMap::new() };
    let paths: Vec<_> = args.receipts.iter().chain(&args.path).cloned().collect();
    let files = finding::files(&paths)?;
    if files.len() > 1 || files != paths {
        return auditor
            .check_many(files.iter().map(|file| (file, finding::receipts(file))), files.len());
    }
    let found = finding::receipts(&files[0])?;
    match &found[..] {
        [only] => auditor.check_one(only),
        _ => auditor.check_many([(&files[0], Ok(found))].into_iter(), 1),
    }
}

struct Auditor<'a> {
    args: &'a Args,
    options: ModelOptions,
    replays: bool,
    required: Level,
    /// Each is loaded once, or fails once.
    models: HashMap<PathBuf, Result<Model, String>>,
}

impl Auditor<'_> {
    fn check_one(&mut self, found: &Found) -> Result<()> {
        let verdict = Verdict::new(self.report(found)?, found, self.required);
        let printed = match self.args.format {
            Format::Human => print_line(verdict.in_full()),
            Format::Json => print_json(&verdict.to_json()),
        };
        // A closed output must not turn a failure into a pass.
        verdict.outcome().with_context(|| found.name.clone()).and(printed)
    }

    /// Goes on after any failure. Each file comes with its receipts, once it is its turn.
    fn check_many<'f>(
        &mut self,
        files: impl Iterator<Item = (&'f PathBuf, Result<Vec<Found>>)>,
        file_count: usize,
    ) -> Result<()> {
        let bar = progress_bar("Checking", file_count as u64, "{pos}/{len} receipts");
        let format = self.args.format;
        let mut objects = Vec::new();
        let mut printed = Ok(());
        let mut passed = 0;
        let mut failed = 0;
        let mut show = |name: &str, verdict: Verdict| {
            match verdict.outcome() {
                Ok(()) => passed += 1,
                Err(_) => failed += 1,
            }
            bar.inc(1);
            if format == Format::Json {
                let mut object = verdict.to_json();
                object["source"] = name.into();
                objects.push(object);
            } else if printed.is_ok() {
                printed = bar.suspend(|| {
                    print_line(format!("{}: {}", name.escape_debug(), verdict.in_brief()))
                });
            }
        };
        for (file, found) in files {
            let found = found.unwrap_or_else(|error| {
                bar.inc_length(1);
                show(&file.display().to_string(), Verdict::of_error(&error, self.required));
                Vec::new()
            });
            bar.set_length(bar.length().unwrap_or(1) + found.len() as u64 - 1);
            for found in &found {
                let verdict = match self.report(found) {
                    Ok(report) => Verdict::new(report, found, self.required),
                    Err(error) => Verdict::of_error(&error, self.required),
                };
                show(&found.name, verdict);
            }
        }
        drop(bar);
        let all = counted(failed + passed, "receipt");
        let printed = printed.and_then(|()| match self.args.format {
            Format::Human => {
                print_line(format!("{passed} of {all} passed; required: {}", self.required))
            }
            Format::Json => print_json(&json!({
                "passed": failed == 0, "required": self.required, "total": failed + passed,
                "failed": failed, "receipts": objects,
            })),
        });
        ensure!(failed == 0, "{failed} of {all} failed");
        printed
    }

    fn report(&mut self, found: &Found) -> Result<Report> {
        let verifier = Verifier::default().allow_float(self.args.allow_float);
        let report = verifier.verify(&found.receipt)?;
        // Only a receipt that has come this far is worth loading a model for.
        if !self.replays || report.level != Some(Level::Work) {
            return Ok(report);
        }
        let receipt: Value = serde_json::from_str(&found.receipt)?;
        let own = Path::new(receipt["model"]["path"].as_str().unwrap_or_default());
        Ok(verifier.replay_with(&self.model(own)?).verify(&found.receipt)?)
    }

    /// That of `--model`, or else the receipt's `own`.
    fn model(&mut self, own: &Path) -> Result<Model> {
        let name = self.args.model.as_deref().unwrap_or(own);
        if let Some(known) = self.models.get(name) {
            return known.clone().map_err(|message| anyhow!(message));
        }
        let source = match &self.args.model {
            Some(model) => ModelSource::named(model, Purpose::Run),
            None => local(own),
        };
        let model = source.and_then(|source| self.args.run.open(&source, &self.options));
        let kept = model.as_ref().map(Model::clone).map_err(|error| format!("{error:#}"));
        self.models.insert(name.to_owned(), kept);
        model
    }
}

/// A receipt may be a stranger's, so what it names is never downloaded.
fn local(name: &Path) -> Result<ModelSource> {
    if name.as_os_str() == BUILT_IN_NAME {
        return Ok(ModelSource::BuiltIn);
    }
    ensure!(
        name.exists(),
        "the receipt's model, {name:?}, is not on this machine; name a copy of it with --model"
    );
    Ok(ModelSource::Path(std::path::absolute(name)?))
}
