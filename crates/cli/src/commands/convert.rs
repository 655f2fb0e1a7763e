//! `trefoil convert`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Error, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use trefoil_convert::{Conversion, Target};

use crate::flags::{LoadFlags, ModelFlag, path};
use crate::output::Output;
use crate::terminal::{megabytes, note, progress_bar};

const EXAMPLES: &str = "\
Examples:
  trefoil convert --model ggml-model-i2_s.gguf --type tl2 --out model-tl2.gguf
  trefoil convert --model HuggingFaceTB/SmolLM2-135M-Instruct --type q8_0 --out smollm2.gguf";

/// Write a model as GGUF, losslessly between ternary types
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelFlag,
    /// The file to write
    #[arg(short, long, value_name = "FILE", value_parser = path())]
    out: PathBuf,
    /// The type of the projections; a float model takes f16, q8_0, q6_k, q5_k_m, q4_k_m or q4_0
    #[arg(long = "type", value_name = "TYPE", ignore_case = true, value_parser = target())]
    target: Target,
    #[command(flatten)]
    load: LoadFlags,
}

fn target() -> impl TypedValueParser<Value = Target> {
    PossibleValuesParser::new(Target::ALL.map(Target::name))
        .try_map(|name| Target::from_name(&name).ok_or("no such type"))
}

pub(super) fn run(args: Args) -> Result<()> {
    let Args { model, out: path, target, load } = args;
    let out = Output::create("--out", &path)?;
    out.spare(load.files())?;
    let source = model.locate()?;
    out.spare(inputs(source.files()))?;
    let conversion = Conversion::new(&source.for_loader(), &load.options(), target)?;

    let bar = progress_bar("Converting", conversion.tensor_bytes(), "{percent}%");
    let mut sink = Sink { out, bytes: 0, failure: None };
    let notes = conversion.write(&mut sink, |done| bar.set_position(done));
    drop(bar);
    let notes = notes.map_err(|cause| sink.failure.take().unwrap_or_else(|| cause.into()))?;
    sink.out.commit()?;
    notes.iter().for_each(note);
    let size = megabytes(sink.bytes);
    let ty = target.name().to_uppercase();
    note(format!("Wrote {size} of {ty} to {}", path.display()));
    Ok(())
}

/// The files that `--out` must not replace. A GGUF file beside safetensors weights is not one: it
/// is an earlier result, which the loader does not read.
fn inputs(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    let is_weights = |file: &PathBuf| {
        file.ends_with("model.safetensors") || file.ends_with("model.safetensors.index.json")
    };
    if files.iter().any(is_weights) {
        files.retain(|file| file.extension().is_none_or(|extension| extension != "gguf"));
    }
    files
}

/// Adapts an [`Output`] to `io::Write`. It keeps the full error, which names the flag and the path.
struct Sink {
    out: Output,
    bytes: usize,
    failure: Option<Error>,
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).map_err(|failure| {
            self.failure = Some(failure);
            io::ErrorKind::Other
        })?;
        self.bytes += bytes.len();
        Ok(bytes.len())
    }

    /// Does nothing: [`Output::commit`] flushes.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
