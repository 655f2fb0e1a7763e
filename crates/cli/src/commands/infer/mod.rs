//! `trefoil infer`.

mod batch;

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use serde::de::IgnoredAny;
use trefoil::{FinishReason, Model, Sampling};

pub(super) use self::batch::answer_each;
use crate::flags::{Format, ReplyFlags, path};
use crate::reply::{self, ReplySettings, ReplyView};
use crate::terminal::{note, print_json};

const INPUTS: [&str; 3] = ["prompt", "prompt_file", "batch_file"];

const EXAMPLES: &str = "\
Examples:
  trefoil infer --prompt \"It is a truth universally acknowledged, that\"
  trefoil infer --model HuggingFaceTB/SmolLM2-135M-Instruct --prompt \"What is a trefoil?\"
  trefoil infer --prompt-file letter.txt --temperature 0.8 --seed 7 --receipt run.json
  trefoil infer --batch-file notes.jsonl --max-new-tokens 20 > replies.jsonl";

/// Stream one reply to standard output
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("input").args(INPUTS).required(true).multiple(true))]
pub(crate) struct Args {
    #[command(flatten)]
    batch: BatchFlag,
    #[command(flatten)]
    flags: ReplyFlags,
}

#[derive(clap::Args)]
pub(super) struct BatchFlag {
    /// Answer each line of this file, in JSON Lines. A line is a string, or an object with "prompt"
    /// and any of "id", "system", "max_tokens", "temperature" and "seed"
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "prompt_file"], value_parser = path())]
    pub(super) batch_file: Option<PathBuf>,
}

pub(super) fn run(args: Args) -> Result<()> {
    let greedy = |_: &Model| Sampling::default();
    match args.batch.batch_file {
        Some(file) => answer_each(args.flags, &file, greedy),
        None => answer(args.flags.prepare(greedy)?),
    }
}

pub(super) fn answer(mut settings: ReplySettings) -> Result<()> {
    let model = settings.model.clone();
    let text = settings.prompt.take().unwrap_or_default();
    let (request, opening) =
        settings.request(settings.first_prompt(settings.system.as_ref(), &text)?);
    let receipt = settings.receipt_file()?;
    let is_constrained = request.constraint.is_some();

    let mut view = ReplyView::new(settings.format, &request, opening);
    let finish = model.sequence().generate(request, |event| view.show(event));
    let shown = view.close(true);
    let finish = finish?;
    // A reader that left early has cancelled the reply, and the receipt says so.
    let recorded = reply::write_receipt(receipt, &finish);
    let shown = shown.and_then(|()| match settings.format {
        Format::Json => print_json(&reply::as_json(&model, &text, &finish, opening)),
        Format::Human => {
            note(reply::summary(&model, &finish));
            Ok(())
        }
    });
    // A failure to write the receipt is reported after the reply, so that the reply is not lost.
    recorded.and(shown)?;
    // A stop string can end the JSON early too, so the finish reason alone does not tell.
    let is_json = serde_json::from_str::<IgnoredAny>(&opening.result(&finish.text)).is_ok();
    if is_constrained && (finish.reason == FinishReason::Length || !is_json) {
        note("warning: the reply was cut short, so it may not match --json-schema");
    }
    Ok(())
}
