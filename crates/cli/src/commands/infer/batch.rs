//! `--batch-file`: many prompts, computed together and answered in order.

use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde_json::{Value, json};
use trefoil::{FinishReason, Generation, Model, Sampling};
use trefoil_files::{FileError, Lines};

use crate::flags::ReplyFlags;
use crate::input::{self, MAX_INPUT_BYTES};
use crate::output::Output;
use crate::reply::{self, Opening, ReplySettings};
use crate::terminal::{counted, file_progress_bar, note, print_json};

/// Lines that are under way or done, behind one that is slow. The engine stays busy with them.
const MAX_LINES_AHEAD: usize = 64;

/// What a line may set for itself.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ask {
    prompt: String,
    system: Option<String>,
    max_tokens: Option<usize>,
    temperature: Option<f32>,
    seed: Option<u64>,
}

struct Started {
    line: usize,
    id: Option<Value>,
    bytes: usize,
    reply: Result<(String, Opening, Generation)>,
}

#[derive(Default)]
struct Tally {
    lines: usize,
    failed: usize,
    /// The replies that met a limit on their length.
    cut_short: usize,
}

/// `defaults` gives the sampling settings that no flag sets.
pub(crate) fn answer_each(
    mut flags: ReplyFlags,
    file: &Path,
    defaults: fn(&Model) -> Sampling,
) -> Result<()> {
    let mut lines = input::lines(file, MAX_INPUT_BYTES as usize).context("--batch-file")?;
    flags.sets_thought_apart = false;
    let mut settings = flags.prepare(defaults)?;
    let receipts = settings.receipt_file()?;
    receipts.iter().try_for_each(|receipts| receipts.spare([file]))?;
    let bar = file_progress_bar("Answering", input::size(file));

    let (sender, started) = mpsc::sync_channel(MAX_LINES_AHEAD);
    let model = settings.model.clone();
    let printer =
        thread::Builder::new().spawn(move || print_all(&model, started, receipts, &bar))?;
    let read = loop {
        let next = match start_next(&settings, &mut lines) {
            Ok(Some(next)) => next,
            ending => break ending.map(drop),
        };
        if sender.send(next).is_err() {
            // The printer has failed, and will say why.
            break Ok(());
        }
    };
    drop(sender);
    let tally = printer.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?;
    read.context("--batch-file")?;
    ensure!(tally.lines > 0, "--batch-file: {}: has no prompts", lines.name().display());
    let Tally { failed, cut_short, .. } = tally;
    let all = counted(tally.lines, "line");
    if cut_short > 0 && settings.schema.is_some() {
        note(format!("warning: {cut_short} of {all} met a limit, and may not match --json-schema"));
    }
    ensure!(failed == 0, "{failed} of {all} failed; each has an \"error\"");
    note(format!("Answered {all}"));
    Ok(())
}

fn start_next(settings: &ReplySettings, lines: &mut Lines) -> Result<Option<Started>> {
    loop {
        let (line, text) = match lines.next_line() {
            Ok(Some((_, text))) if text.trim().is_empty() => continue,
            Ok(Some(next)) => next,
            Ok(None) => return Ok(None),
            Err(error @ (FileError::LineText { line, .. } | FileError::LongLine { line, .. })) => {
                return Ok(Some(Started { line, id: None, bytes: 0, reply: Err(error.into()) }));
            }
            Err(error) => return Err(error.into()),
        };
        let mut record = serde_json::from_str(&text).context("is not one whole JSON value");
        let id = record.as_mut().ok().and_then(|it: &mut Value| it.as_object_mut()?.remove("id"));
        let reply = record.and_then(|record| start(settings, record));
        return Ok(Some(Started { line, id, bytes: text.len() + 1, reply }));
    }
}

fn start(settings: &ReplySettings, record: Value) -> Result<(String, Opening, Generation)> {
    ensure!(
        record.is_string() || record.is_object(),
        "must be a string, or an object with a \"prompt\""
    );
    let record = if record.is_string() { json!({ "prompt": record }) } else { record };
    let ask: Ask = serde_json::from_value(record)?;
    let prompt =
        settings.first_prompt(ask.system.as_ref().or(settings.system.as_ref()), &ask.prompt)?;
    let (mut request, opening) = settings.request(prompt);
    request.max_tokens = ask.max_tokens.or(request.max_tokens);
    request.sampling.seed = ask.seed.or(request.sampling.seed);
    request.sampling.temperature = ask.temperature.unwrap_or(request.sampling.temperature);
    Ok((ask.prompt, opening, settings.model.generate(request)?))
}

fn print_all(
    model: &Model,
    started: Receiver<Started>,
    mut receipts: Option<Output>,
    bar: &ProgressBar,
) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut recorded = Ok(());
    for Started { line, id, bytes, reply } in started {
        let answer = reply.and_then(|(prompt, opening, generation)| {
            let finish = generation.finish()?;
            tally.cut_short += usize::from(finish.reason == FinishReason::Length);
            if let (Some(file), Ok(()), Some(receipt)) =
                (&mut receipts, &recorded, finish.receipt())
            {
                let receipt: Value = receipt.to_json().parse()?;
                recorded = file.write(format!("{receipt}\n").as_bytes());
            }
            Ok(reply::as_json(model, &prompt, &finish, opening))
        });
        tally.lines += 1;
        tally.failed += usize::from(answer.is_err());
        let mut object = answer.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
        object["line"] = line.into();
        if let Some(id) = id {
            object["id"] = id;
        }
        bar.suspend(|| print_json(&object))?;
        bar.set_message(counted(tally.lines, "line"));
        bar.inc(bytes as u64);
    }
    // As for one reply, a lost receipt is reported after the replies.
    recorded?;
    receipts.filter(|_| tally.lines > tally.failed).map_or(Ok(()), Output::commit)?;
    Ok(tally)
}
