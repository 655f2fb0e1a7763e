//! `trefoil perplexity`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use trefoil::measure;

use crate::flags::{Format, ModelFlag, RunFlags, path};
use crate::input;
use crate::terminal::{counted, note, print_json, print_line, progress_bar};

const EXAMPLES: &str = "\
The text is cut into chunks of --ctx tokens. Figures compare only at the same --ctx, for which
llama.cpp's default is 512.

Examples:
  trefoil perplexity --model model.gguf --file wiki.test.raw --ctx 512";

/// Measure how well the model predicts a text, by llama.cpp's method
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelFlag,
    /// The text; - is standard input
    #[arg(short, long, value_parser = path())]
    file: PathBuf,
    /// Print a line, or one JSON object
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) fn run(args: Args) -> Result<()> {
    let options = args.run.options()?;
    let text = input::exact_text(&args.file).context("--file")?;
    let model = args.run.open(&args.model.locate()?, &options)?;
    let context = model.context();

    let bar = progress_bar("Scoring", 1, "{msg}");
    bar.tick();
    let result = measure::perplexity(&model, &text, context, |so_far| {
        let done = so_far.chunks_done;
        let chunks = so_far.chunks;
        bar.set_length(chunks as u64);
        bar.set_position(done as u64);
        bar.set_message(format!("{:.4} after {done}/{chunks} chunks", so_far.value));
    })
    .with_context(|| format!("{} at --ctx {context}", args.file.display()))?;
    drop(bar);

    if args.format == Format::Json {
        return print_json(&json!({
            "perplexity": result.value,
            "context": context,
            "chunks": result.chunks,
            "tokens_scored": result.tokens,
        }));
    }
    let tokens = counted(result.tokens, "token");
    let chunks = counted(result.chunks, "chunk");
    note(format!("Scored {tokens} in {chunks} of {context}."));
    print_line(format!("perplexity: {:.4}", result.value))
}
