//! `trefoil chat`.

mod keyboard;
mod saved;
mod session;
mod snapshot;
mod transcript;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use trefoil::Model;
use trefoil_files::expand_home;

use self::keyboard::{Keyboard, Typed};
use self::session::Session;
use crate::error::Ending;
use crate::flags::ReplyFlags;
use crate::process::explain;
use crate::reply::ReplySettings;
use crate::terminal::{counted, note};

const EXAMPLES: &str = "\
Examples:
  trefoil chat --model HuggingFaceTB/SmolLM2-135M-Instruct
  trefoil chat --model model.gguf --system \"Answer in one sentence.\"

In the chat, /help lists its commands.";

const HELP: &str = "\
/clear      forget the conversation, but for the system message
/retry      replace the last reply with another
/read FILE  put a file before your next message
/set NAME X change system, thinking, max-new-tokens, seed, temperature, top-k, top-p, min-p or
            repeat-penalty
/save FILE  save the conversation
/load FILE  continue a saved conversation
/stats      show the model, the context and the last reply's speed
/help       show this list
/exit       leave, as Ctrl-D does
Put a message of several lines between two lines of \"\"\".
Ctrl-C ends a reply. Up and Ctrl-R recall earlier lines. Type // to start a message with /.";

/// Hold a conversation in the terminal
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    flags: ReplyFlags,
}

pub(super) fn run(Args { mut flags }: Args) -> Result<()> {
    flags.sets_thought_apart = io::stdout().is_terminal();
    converse(flags.prepare(Model::recommended_sampling)?)
}

pub(super) fn converse(mut settings: ReplySettings) -> Result<()> {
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
    while let Some(typed) = keyboard.read()? {
        let outcome = match typed {
            Typed::Line(line) if matches!(line.trim(), "/exit" | "/quit" | "/bye") => break,
            Typed::Line(line) => obey(&mut session, &line),
            Typed::Block(message) if message.trim().is_empty() => Ok(()),
            Typed::Block(message) => session.say(message),
        };
        match outcome {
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
    let (name, rest) = first_word(command);
    match (name, rest) {
        ("clear", "") => session.clear(),
        ("retry", "") => session.retry()?,
        ("stats", "") => note(session.stats()),
        ("help" | "?", _) => note(HELP),
        ("save" | "load", "") => bail!("/{name} needs a file, as in /{name} chat.json"),
        ("read", "") => bail!("/read needs a file, as in /read notes.txt"),
        ("read", file) => session.read(&typed_path(file))?,
        ("set", setting) => {
            // Ollama's users type this word first.
            let setting = setting.strip_prefix("parameter ").unwrap_or(setting);
            let (name, value) = first_word(setting);
            ensure!(
                !value.is_empty() || name == "system",
                "/set needs a name and a value, as in /set temperature 0.2"
            );
            let value = unquoted(value);
            ensure!(
                !value.starts_with("\"\""),
                "/set takes one line; for more, start with --system"
            );
            session.set(name, value)?;
        }
        ("save", file) => session.save(&typed_path(file))?,
        ("load", file) => session.load(&typed_path(file))?,
        ("clear" | "retry" | "stats", _) => bail!("/{name} takes nothing after it"),
        _ => bail!("/{name} is not a command; see /help, or type // to start a message with /"),
    }
    Ok(())
}

/// Also returns the rest.
fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

/// A path as people type it, or drag it into a terminal: perhaps quoted, perhaps with `~`.
fn typed_path(text: &str) -> PathBuf {
    expand_home(unquoted(text))
}

fn unquoted(text: &str) -> &str {
    let unquote = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    ["\"\"\"", "\"", "'"].into_iter().find_map(unquote).unwrap_or(text)
}
