//! `trefoil logits`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::flags::{ModelFlag, RunFlags, path};
use crate::input;
use crate::output::Output;
use crate::terminal::{note, progress_bar};

const EXAMPLES: &str = "\
Examples:
  trefoil tokenize --prompt \"It is a truth\" > ids.txt
  trefoil logits --ids-file ids.txt --out logits.f32";

/// Write every position's logits, as little-endian f32 [positions, vocabulary]
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelFlag,
    /// Token ids, separated by spaces or commas; no BOS is added; - is standard input
    #[arg(long, value_name = "FILE", value_parser = path())]
    ids_file: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "FILE", value_parser = path())]
    out: PathBuf,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) fn run(args: Args) -> Result<()> {
    let options = args.run.options()?;
    let mut out = Output::create("--out", &args.out)?;
    out.spare(args.run.load.files().chain([args.ids_file.clone()]))?;
    let ids = input::ids(&args.ids_file).context("--ids-file")?;
    let source = args.model.locate()?;
    out.spare(source.files())?;
    let model = args.run.open(&source, &options)?;
    let ids = model
        .encode(&trefoil::Prompt::Ids(ids))
        .with_context(|| format!("--ids-file: {}", args.ids_file.display()))?;

    let bar = progress_bar("Computing", ids.len() as u64, "{pos}/{len} positions");
    let mut sequence = model.sequence();
    let mut written = Ok(());
    // One batch at a time, so that a failure to write ends the run soon.
    for batch in ids.chunks(options.batch.get()) {
        sequence.append(batch, 0, |_, logits| {
            if written.is_ok() {
                let bytes: Vec<_> = logits.iter().flat_map(|logit| logit.to_le_bytes()).collect();
                written = out.write(&bytes);
            }
            bar.inc(1);
        })?;
        std::mem::replace(&mut written, Ok(()))?;
    }
    drop(bar);
    out.commit()?;
    let vocabulary = model.info().shape.vocabulary;
    note(format!("Wrote f32 [{}, {vocabulary}] to {}", ids.len(), args.out.display()));
    Ok(())
}
