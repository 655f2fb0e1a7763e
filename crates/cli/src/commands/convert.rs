//! `trefoil convert`.

use std::path::PathBuf;

use anyhow::Result;
use trefoil_convert::Target;

use crate::flags::{LoadFlags, ModelFlag, path, target};
use crate::output::Output;
use crate::quantized;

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

pub(super) fn run(args: Args) -> Result<()> {
    let Args { model, out: path, target, load } = args;
    let out = Output::create("--out", &path)?;
    out.spare(load.files())?;
    let source = model.locate()?;
    out.spare(inputs(source.files()))?;
    quantized::convert(&source, &load, target, None, out)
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
