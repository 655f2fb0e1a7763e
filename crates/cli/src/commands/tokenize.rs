//! `trefoil tokenize`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ArgGroup;
use trefoil_load::LoadOptions;
use trefoil_text::Tokenizer;

use crate::flags::{ModelFlag, path};
use crate::input;
use crate::source::Purpose;
use crate::terminal::print_line;

const EXAMPLES: &str = "\
Examples:
  trefoil tokenize --prompt \"It is a truth\"
  trefoil tokenize --model model.gguf --file letter.txt --no-bos | wc -w";

/// Print a text's token ids on one line
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("input").required(true))]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelFlag,
    /// The text's file, whose line ends are kept as they are; - is standard input
    #[arg(short, long, group = "input", value_parser = path())]
    file: Option<PathBuf>,
    /// The text itself
    #[arg(short, long, value_name = "TEXT", alias = "text")]
    #[arg(group = "input", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Leave out the token that begins a text
    #[arg(long)]
    no_bos: bool,
    /// Take the names of special tokens as those tokens
    #[arg(long)]
    parse_special: bool,
    /// A tokenizer.json to use instead of the model's own
    #[arg(long, value_name = "FILE", value_parser = path())]
    tokenizer: Option<PathBuf>,
}

pub(super) fn run(args: Args) -> Result<()> {
    let text = match &args.file {
        Some(file) => input::exact_text(file).context("--file")?,
        None => args.prompt.unwrap_or_default(),
    };
    let options = LoadOptions { tokenizer: args.tokenizer, ..LoadOptions::default() };
    let model = args.model.locate_for(Purpose::Tokenize)?.load_text(&options)?;

    let encode = if args.parse_special { Tokenizer::encode_special } else { Tokenizer::encode };
    let ids = encode(&model.tokenizer, &text)?;
    let bos = model.bos.filter(|bos| model.add_bos && !args.no_bos && ids.first() != Some(bos));
    let ids = bos.into_iter().chain(ids);
    print_line(ids.map(|id| format!("{id} ")).collect::<String>().trim_end())
}
