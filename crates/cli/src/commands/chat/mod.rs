//! `trefoil chat`.

mod keyboard;
mod saved;
mod session;
mod transcript;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use trefoil::Model;
use trefoil_files::expand_home;

use self::keyboard::Keyboard;
use self::session::Session;
use crate::error::Ending;
use crate::flags::ReplyFlags;
use crate::process::explain;
use crate::terminal::{counted, note};

const EXAMPLES: &str = "\
Examples:
  trefoil chat --model HuggingFaceTB/SmolLM2-135M-Instruct
  trefoil chat --model model.gguf --system \"Answer in one sentence.\"

In the chat, /help lists its commands.";

const HELP: &str = "\
/clear      forget the conversation, but for the system message
/retry      replace the last reply with another
/save FILE  save the conversation
/load FILE  continue a saved conversation
/stats      show the model, the context and the last reply's speed
/help       show this list
/exit       leave, as Ctrl-D does
Ctrl-C ends a reply. Up and Ctrl-R recall earlier lines. Type // to start a message with /.";

/// Hold a conversation in the terminal
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    flags: ReplyFlags,
}

pub(super) fn run(args: Args) -> Result<()> {
    let mut settings = args.flags.prepare(Model::recommended_sampling)?;
    if settings.model.chat_template().is_none() {
        note("This model has no chat template, so it continues your text instead of answering.");
    }
    let opening = settings.prompt.take();
    let mut session = Session::new(settings);
    let mut keyboard = Keyboard::new()?;
    if keyboard.is_interactive() {
        note("Type /help for commands. Ctrl-C ends a reply, and Ctrl-D leaves.");
    }
    opening.map(|message| session.say(message)).transpose()?;

    let mut failures = 0;
    while let Some(line) = keyboard.read_line()? {
        if matches!(line.trim(), "/exit" | "/quit" | "/bye") {
            break;
        }
        match obey(&mut session, &line) {
            Ok(()) => {}
            Err(error) if matches!(error.downcast_ref(), Some(Ending::OutputClosed)) => break,
            Err(error) => {
                explain(&error);
                failures += 1;
            }
        }
    }
    // Failed lines set the exit status only for piped input: at a terminal they were seen.
    let lines = counted(failures, "line");
    ensure!(failures == 0 || keyboard.is_interactive(), "{lines} failed, as reported above");
    Ok(())
}

fn obey(session: &mut Session, line: &str) -> Result<()> {
    let command = match line.strip_prefix('/') {
        None if line.trim().is_empty() => return Ok(()),
        None => return session.say(line.to_owned()),
        Some(escaped) if escaped.starts_with('/') => return session.say(escaped.to_owned()),
        Some(command) => command,
    };
    let (name, rest) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
    match (name, rest.trim()) {
        ("clear", "") => session.clear(),
        ("retry", "") => session.retry()?,
        ("stats", "") => note(session.stats()),
        ("help" | "?", _) => note(HELP),
        ("save" | "load", "") => bail!("/{name} needs a file, as in /{name} chat.json"),
        ("save", file) => session.save(&typed_path(file))?,
        ("load", file) => session.load(&typed_path(file))?,
        ("clear" | "retry" | "stats", _) => bail!("/{name} takes nothing after it"),
        _ => bail!("/{name} is not a command; see /help, or type // to start a message with /"),
    }
    Ok(())
}

/// A path as people type it, or drag it into a terminal: perhaps quoted, perhaps with `~`.
fn typed_path(text: &str) -> PathBuf {
    let unquote = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    expand_home(unquote('"').or_else(|| unquote('\'')).unwrap_or(text))
}
