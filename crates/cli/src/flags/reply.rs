//! The flags of `run`, `infer` and `chat`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::builder::NonEmptyStringValueParser;
use clap::error::ErrorKind;
use clap::{Args, Parser};

use super::model::{ModelFlag, RunFlags};
use super::parse::shorten;
use super::sampling::SamplingFlags;
use super::values::{Format, Switch, count, path};

/// What the commands that write replies share.
#[derive(Args)]
pub(crate) struct ReplyFlags {
    #[command(flatten)]
    pub(crate) model: ModelFlag,
    /// The text to continue, or the user's message if the model has a chat template
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) prompt: Option<String>,
    /// Read the prompt from a file, and put it before any --prompt; - is standard input
    #[arg(long, value_name = "FILE", value_parser = path())]
    pub(crate) prompt_file: Option<PathBuf>,
    /// The system message, for a model with a chat template
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(crate) system: Option<String>,
    /// auto (the model's own, if any), raw (none), llama3-chat, or a Jinja file
    #[arg(long, value_name = "NAME|FILE", default_value = "auto", value_parser = path())]
    pub(crate) template: PathBuf,
    /// Take the names of special tokens in the prompt as those tokens; needs --template raw
    #[arg(long)]
    pub(crate) parse_special: bool,
    /// The day that a chat template is told, so that a seeded chat does not depend on it [default:
    /// today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub(crate) date: Option<String>,
    /// Whether a reasoning model thinks before it answers [default: its template's choice]
    #[arg(long)]
    pub(crate) thinking: Option<Switch>,
    /// The most tokens in a reply [default: to the end of the turn; 128 without a chat template]
    #[arg(short = 'n', long, value_name = "N", alias = "max-tokens", value_parser = count)]
    pub(crate) max_new_tokens: Option<usize>,
    /// End the reply before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) stop: Vec<String>,
    /// Make the reply JSON that is valid under this schema
    #[arg(long, value_name = "FILE|JSON", value_parser = path())]
    pub(crate) json_schema: Option<PathBuf>,
    /// Write a record of the reply, which `verify-receipt` checks; it holds the prompt's tokens
    #[arg(long, value_name = "PATH", value_parser = path())]
    pub(crate) receipt: Option<PathBuf>,
    /// Do not guess tokens from the prompt; the reply is the same either way
    #[arg(long)]
    pub(crate) no_speculation: bool,
    /// Stream the text, or print one JSON object for a reply
    #[arg(long, value_enum, default_value_t)]
    pub(crate) format: Format,
    #[command(flatten)]
    pub(crate) sampling: SamplingFlags,
    #[command(flatten)]
    pub(crate) run: RunFlags,
    /// Whether standard input joins the prompt.
    #[arg(skip)]
    pub(crate) takes_piped_text: bool,
    /// Whether people get thoughts on stderr.
    #[arg(skip)]
    pub(crate) sets_thought_apart: bool,
}

/// The flags that `/set` changes.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub(crate) struct Change {
    #[arg(long, aliases = ["max-tokens", "num-predict"], value_parser = count)]
    pub(crate) max_new_tokens: Option<usize>,
    #[arg(long)]
    pub(crate) thinking: Option<Switch>,
    #[command(flatten)]
    pub(crate) sampling: SamplingFlags,
}

impl Change {
    /// As if the flag of this name had been given this value.
    pub(crate) fn of(name: &str, value: &str) -> Result<Self> {
        let flag = format!("--{}={value}", name.replace('_', "-"));
        Self::try_parse_from([flag]).map_err(|error| match error.kind() {
            ErrorKind::UnknownArgument => anyhow!("{name} is not a setting; see /help"),
            _ => shorten(&error),
        })
    }
}
