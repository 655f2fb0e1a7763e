//! `trefoil run`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use trefoil::Model;

use super::chat;
use super::infer::{self, BatchFlag};
use crate::error::usage;
use crate::flags::{ReplyFlags, path};

const EXAMPLES: &str = "\
Examples:
  trefoil run HuggingFaceTB/SmolLM2-135M-Instruct \"What is a trefoil?\"
  cat letter.txt | trefoil run model.gguf \"Who wrote this?\"

Without a prompt, on a terminal, it chats.";

/// Chat with a model, or answer one prompt and whatever is piped in
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// As for --model
    #[arg(value_name = "MODEL", conflicts_with = "model", value_parser = path())]
    name: Option<PathBuf>,
    /// As for --prompt; several words are joined
    #[arg(value_name = "PROMPT", conflicts_with_all = ["prompt", "batch_file"])]
    words: Vec<String>,
    #[command(flatten)]
    batch: BatchFlag,
    #[command(flatten)]
    flags: ReplyFlags,
}

pub(super) fn run(args: Args) -> Result<()> {
    let Args { name, words, batch, mut flags } = args;
    flags.model.model = flags.model.model.take().or(name);
    flags.prompt = flags.prompt.take().or((!words.is_empty()).then(|| words.join(" ")));
    flags.sets_thought_apart = true;
    if let Some(file) = batch.batch_file {
        return infer::answer_each(flags, &file, Model::recommended_sampling);
    }
    let is_typed = io::stdin().is_terminal();
    flags.takes_piped_text = !is_typed;
    let settings = flags.prepare(Model::recommended_sampling)?;
    match (&settings.prompt, is_typed) {
        (Some(_), _) => infer::answer(settings),
        (None, true) => chat::converse(settings),
        (None, false) => {
            Err(usage("there is no PROMPT, nothing was piped in, and only a terminal can chat"))
        }
    }
}
