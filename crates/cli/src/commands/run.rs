//! `trefoil run`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use anyhow::Result;
use trefoil::Model;
use trefoil_files::expand_home;

use super::chat;
use super::infer::{self, BatchFlag};
use crate::error::usage;
use crate::flags::ReplyFlags;

const EXAMPLES: &str = "\
Examples:
  trefoil run HuggingFaceTB/SmolLM2-135M-Instruct \"What is a trefoil?\"
  cat letter.txt | trefoil run model.gguf \"Who wrote this?\"

Without a prompt, on a terminal, it chats.";

/// Chat with a model, or answer one prompt and whatever is piped in
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// As for --model, unless that is given
    #[arg(value_name = "MODEL")]
    name: Option<OsString>,
    /// As for --prompt; several words are joined
    #[arg(value_name = "PROMPT")]
    words: Vec<String>,
    #[command(flatten)]
    batch: BatchFlag,
    #[command(flatten)]
    flags: ReplyFlags,
}

pub(super) fn run(args: Args) -> Result<()> {
    let Args { name, mut words, batch, mut flags } = args;
    match (&mut flags.model.model, name) {
        (Some(_), Some(word)) => {
            let word = word.into_string().map_err(|_| usage("PROMPT: give it as UTF-8"))?;
            words.insert(0, word);
        }
        (model, name) => *model = model.take().or(name.map(expand_home)),
    }
    if !words.is_empty() && (flags.prompt.is_some() || batch.batch_file.is_some()) {
        return Err(usage("PROMPT cannot be given together with --prompt or --batch-file"));
    }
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
