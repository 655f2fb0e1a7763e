//! `trefoil embed`.

mod texts;
mod vectors;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Error, Result, anyhow, ensure};
use trefoil::{EmbedRequest, Task};

use self::texts::{InputFormat, Text, Texts};
use self::vectors::Sink;
use crate::error::usage;
use crate::flags::{ModelFlag, RunFlags, path, positive};
use crate::input::MAX_INPUT_BYTES;
use crate::output::Output;
use crate::terminal::{counted, note};

const EXAMPLES: &str = "\
Examples:
  trefoil embed --model sentence-transformers/all-MiniLM-L6-v2 --file notes.txt --out notes.npy
  trefoil embed --model intfloat/e5-small-v2 --prefix \"passage: \" --file notes.jsonl";

/// The most texts that are held at once.
const REQUEST_TEXTS: usize = 128;
/// The same with a receipt, which covers one request.
const RECEIPT_TEXTS: usize = 2048;

/// Write a vector for each line of a file, as JSON Lines or .npy
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelFlag,
    /// The texts, one on each line that is not blank; - is standard input
    #[arg(short, long, value_parser = path())]
    file: PathBuf,
    /// What a line holds [default: jsonl if --file ends in .jsonl or .ndjson, else text]
    #[arg(long, value_enum, value_name = "FORMAT")]
    input_format: Option<InputFormat>,
    /// The file to write: f32 [texts, dimensions] if it ends in .npy, else JSON Lines [default:
    /// standard output]
    #[arg(short, long, value_name = "FILE", value_parser = path())]
    out: Option<PathBuf>,
    /// What to put before each text, as some models want
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prefix: Option<String>,
    /// Keep only the first N values of each vector
    #[arg(long, value_name = "N", value_parser = positive)]
    dimensions: Option<NonZeroUsize>,
    /// Cut the end off a text that is beyond the context, instead of failing
    #[arg(long)]
    truncate: bool,
    /// Write a receipt for all the texts, of which there may be 2048
    #[arg(long, value_name = "FILE", value_parser = path())]
    receipt: Option<PathBuf>,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) fn run(args: Args) -> Result<()> {
    let options = args.run.options()?;
    let create =
        |flag, path: &Option<PathBuf>| path.as_ref().map(|it| Output::create(flag, it)).transpose();
    let out = create("--out", &args.out)?;
    let mut receipt_file = create("--receipt", &args.receipt)?;
    if args.out.is_some() && args.out == args.receipt {
        return Err(usage("--out and --receipt name the same file"));
    }
    let mut texts = Texts::open(&args.file, args.input_format).context("--file")?;
    let source = args.model.locate()?;
    for output in out.iter().chain(&receipt_file) {
        output.spare(args.run.load.files().chain(source.files()).chain([args.file.clone()]))?;
    }
    let model = args.run.open(&source, &options)?;
    model.check_task(Task::Embed)?;
    let dimensions = args.dimensions.map(NonZeroUsize::get).or(model.info().dimensions);
    let mut sink = Sink::new(out, args.out.as_deref(), dimensions.unwrap_or_default())?;

    let start = Instant::now();
    let bar = texts.progress_bar(sink.is_on_terminal());
    let mut count = 0;
    let mut tokens = 0;
    let mut truncated = 0;
    loop {
        let some = match receipt_file {
            Some(_) => texts.take(RECEIPT_TEXTS + 1, true)?,
            None => texts.take(REQUEST_TEXTS, false)?,
        };
        ensure!(
            some.len() <= RECEIPT_TEXTS,
            "--receipt covers at most {RECEIPT_TEXTS} texts; split the file"
        );
        if some.is_empty() {
            break;
        }
        let prefix = args.prefix.as_deref().unwrap_or_default();
        let mut request = EmbedRequest::new(some.iter().map(|it| [prefix, &it.text].concat()));
        request.dimensions = dimensions;
        request.truncate = args.truncate;
        request.receipt = receipt_file.is_some();
        let found = model.embed(request).map_err(|error| explain(error, &some, &texts))?;
        sink.write(&some, &found)?;
        if let Some((file, receipt)) = receipt_file.as_mut().zip(found.receipt()) {
            let json = receipt.to_json();
            ensure!(
                json.len() as u64 <= MAX_INPUT_BYTES,
                "--receipt would be too large to verify; split the file"
            );
            file.write(json.as_bytes())?;
        }
        count += some.len();
        tokens += found.tokens;
        truncated += found.truncated.len();
        bar.set_position(texts.bytes_read());
        bar.set_message(counted(count, "text"));
    }
    drop(bar);
    ensure!(count > 0, "--file: {}: holds no text", texts.name());
    sink.finish(count)?;
    receipt_file.map(Output::commit).transpose()?;

    let seconds = start.elapsed().as_secs_f64();
    note(format!(
        "Embedded {} ({}) in {seconds:.3} s.",
        counted(count, "text"),
        counted(tokens, "token")
    ));
    if truncated > 0 {
        note(format!("Cut {} to {} tokens.", counted(truncated, "text"), model.context()));
    }
    if let gaps @ 1.. = texts.last_line() - count {
        note(format!(
            "Skipped {}, so later vectors come earlier than their lines.",
            counted(gaps, "blank line")
        ));
    }
    Ok(())
}

/// Names the line at fault, if one is.
fn explain(error: trefoil::Error, some: &[Text], texts: &Texts) -> Error {
    let trefoil::Error::Input { index, cause, .. } = error else { return error.into() };
    let place = format!("{}: line {}", texts.name(), some[index].line);
    match *cause {
        trefoil::Error::InputTooLong { tokens, limit, .. } => {
            anyhow!(
                "{place} comes to {tokens} tokens, but the limit is {limit}; split it, or pass --truncate"
            )
        }
        other => anyhow!("{place}: {other}"),
    }
}
