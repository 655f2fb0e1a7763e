//! `trefoil infer`.

use anyhow::Result;
use clap::ArgGroup;
use serde::de::IgnoredAny;
use trefoil::{FinishReason, Message, Sampling};

use crate::flags::{Format, ReplyFlags};
use crate::reply::{self, ReplyView};
use crate::terminal::note;

const EXAMPLES: &str = "\
Examples:
  trefoil infer --prompt \"It is a truth universally acknowledged, that\"
  trefoil infer --model HuggingFaceTB/SmolLM2-135M-Instruct --prompt \"What is a trefoil?\"
  trefoil infer --prompt-file letter.txt --temperature 0.8 --seed 7 --receipt run.json";

/// Stream one reply to standard output
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("input").required(true))]
pub(crate) struct Args {
    #[command(flatten)]
    flags: ReplyFlags,
}

pub(super) fn run(args: Args) -> Result<()> {
    let mut settings = args.flags.prepare(|_| Sampling::default())?;
    let model = settings.model.clone();
    let text = settings.prompt.take().unwrap_or_default();
    let prompt = if model.chat_template().is_some() {
        let system = settings.system.iter().map(Message::system);
        settings.chat_prompt(system.chain([Message::user(&text)]).collect())
    } else {
        settings.raw_prompt(text.clone())
    };
    let (request, opening) = settings.request(model.encode(&prompt)?);
    let receipt = settings.receipt_file()?;
    let is_constrained = request.constraint.is_some();

    let mut view = ReplyView::new(settings.format, &request, opening);
    let finish = model.sequence().generate(request, |event| view.show(event));
    let shown = view.close(true);
    let finish = finish?;
    // A reader that left early has cancelled the reply, and the receipt says so.
    let recorded = reply::write_receipt(receipt, &finish);
    let shown = shown.and_then(|()| match settings.format {
        Format::Json => reply::print_as_json(&model, &text, &finish, opening),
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
