//! The flags of `run`, `infer` and `chat`, and the requests that they make.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use clap::error::ErrorKind;
use clap::{Args, Parser};
use serde_json::Value;
use trefoil::{Conversation, Message, Model, ModelOptions, Prompt, Request, Sampling, Template};
use trefoil_files::FileError;
use trefoil_text::Thinking;

use super::model::{ModelFlag, RunFlags};
use super::parse::shorten;
use super::sampling::SamplingFlags;
use super::values::{Format, Switch, count, path};
use crate::error::usage;
use crate::opening::Opening;
use crate::output::Output;
use crate::{input, quantized};

/// Where a continuation of plain text stops by default: it has no turn to end.
const RAW_MAX_TOKENS: usize = 128;
/// The variable with which a chat template turns thinking on or off.
const ENABLE_THINKING: &str = "enable_thinking";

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
    prompt_file: Option<PathBuf>,
    /// The system message, for a model with a chat template
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// auto (the model's own, if any), raw (none), llama3-chat, or a Jinja file
    #[arg(long, value_name = "NAME|FILE", default_value = "auto", value_parser = path())]
    template: PathBuf,
    /// Take the names of special tokens in the prompt as those tokens; needs --template raw
    #[arg(long)]
    parse_special: bool,
    /// The day that a chat template is told, so that a seeded chat does not depend on it [default:
    /// today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    date: Option<String>,
    /// Whether a reasoning model thinks before it answers [default: its template's choice]
    #[arg(long)]
    thinking: Option<Switch>,
    /// The most tokens in a reply [default: to the end of the turn; 128 without a chat template]
    #[arg(short = 'n', long, value_name = "N", alias = "max-tokens", value_parser = count)]
    max_new_tokens: Option<usize>,
    /// End the reply before this text; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// Make the reply JSON that is valid under this schema
    #[arg(long, value_name = "FILE|JSON", value_parser = path())]
    json_schema: Option<PathBuf>,
    /// Write a record of the reply, which `verify-receipt` checks; it holds the prompt's tokens
    #[arg(long, value_name = "PATH", value_parser = path())]
    receipt: Option<PathBuf>,
    /// Do not guess tokens from the prompt; the reply is the same either way
    #[arg(long)]
    no_speculation: bool,
    /// Stream the text, or print one JSON object for a reply
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    run: RunFlags,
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
struct Change {
    #[arg(long, aliases = ["max-tokens", "num-predict"], value_parser = count)]
    max_new_tokens: Option<usize>,
    #[arg(long)]
    thinking: Option<Switch>,
    #[command(flatten)]
    sampling: SamplingFlags,
}

/// [`ReplyFlags`], checked, with their files read and the model loaded.
pub(crate) struct ReplySettings {
    pub(crate) model: Model,
    pub(crate) prompt: Option<String>,
    pub(crate) system: Option<String>,
    pub(crate) format: Format,
    pub(crate) sampling: Sampling,
    pub(crate) max_tokens: Option<usize>,
    thinking: Option<Switch>,
    parses_special: bool,
    sets_thought_apart: bool,
    schema: Option<Value>,
    stop: Vec<String>,
    speculate: bool,
    receipt_path: Option<PathBuf>,
    /// The first reply's receipt, which was started before the model loaded.
    first_receipt: Option<Output>,
}

impl ReplyFlags {
    /// Checks the flags and reads their files, and only then loads the model, which is slow.
    /// `defaults` gives the sampling settings that no flag sets.
    pub(crate) fn prepare(self, defaults: fn(&Model) -> Sampling) -> Result<ReplySettings> {
        self.sampling.over(Sampling::default())?;
        let mut options = self.run.options()?;
        options.template = input::template(&self.template).context("--template")?;
        options.date.clone_from(&self.date);
        if self.system.is_some() && options.template == Template::Raw {
            return Err(usage("--system needs a chat template, which --template raw turns off"));
        }
        let schema = self.json_schema.as_deref().map(input::schema);
        let schema = schema.transpose().context("--json-schema")?;
        let from_file = self.prompt_file.as_deref().map(input::clean_text).transpose();
        let from_file =
            from_file.map_err(|error| self.in_tokens(&error, &options).unwrap_or(error));
        let from_file = from_file.context("--prompt-file")?;
        let piped = self.takes_piped_text.then(input::piped_text).transpose()?.flatten();
        let prompt = input::joined([piped, from_file, self.prompt].into_iter().flatten());
        let first_receipt = start_receipt(self.receipt.as_deref())?;

        let source = self.model.locate()?;
        let converted = self.run.converted(&source)?;
        if let Some(receipt) = &first_receipt {
            let is_file = matches!(options.template, Template::Jinja(_));
            receipt.spare(is_file.then_some(&self.template))?;
            receipt.spare(self.prompt_file.iter().chain(&self.json_schema))?;
            receipt.spare(self.takes_piped_text.then_some("-"))?;
            receipt.spare(self.run.load.files().chain(source.files()).chain(converted.files()))?;
        }
        let model = converted.load(&options)?;
        if self.system.is_some() && model.chat_template().is_none() {
            bail!(
                "--system needs a chat template, and this model has none; give it one with \
                 --template, or put the text in the prompt"
            );
        }
        if self.parse_special && model.chat_template().is_some() {
            bail!("--parse-special is for a prompt that you lay out yourself; add --template raw");
        }
        check_thinking(&model, self.thinking)?;
        if self.run.quantize.is_none() {
            quantized::suggest(&source, &model);
        }
        let raw_limit = model.chat_template().is_none().then_some(RAW_MAX_TOKENS);
        Ok(ReplySettings {
            prompt,
            system: self.system,
            format: self.format,
            sampling: self.sampling.over(defaults(&model))?,
            max_tokens: self.max_new_tokens.or(raw_limit),
            thinking: self.thinking,
            parses_special: self.parse_special,
            sets_thought_apart: self.sets_thought_apart && self.format == Format::Human,
            schema,
            stop: self.stop,
            speculate: !self.no_speculation,
            receipt_path: self.receipt,
            first_receipt,
            model,
        })
    }

    /// Restates the refusal of a prompt that was too large to read in terms of the model's context.
    fn in_tokens(&self, error: &Error, options: &ModelOptions) -> Option<Error> {
        let FileError::TooLarge { size, limit, .. } = error.downcast_ref()? else { return None };
        let source = self.model.locate().ok()?;
        let tokenizer = source.load_text(&self.run.load.options()).ok()?.tokenizer;
        // If the file is UTF-16, its text may take only half as many bytes in UTF-8.
        let tokens = tokenizer.min_tokens((size.unwrap_or(*limit) / 2).try_into().ok()?);
        let context = source.load(options).ok()?.context();
        (tokens > context).then(|| {
            anyhow!("{error}\nThat is at least {tokens} tokens, but the context holds {context}; shorten it")
        })
    }
}

impl ReplySettings {
    /// Changes what the flag of this name has set, or else nothing.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let change = Change::try_parse_from([format!("--{}={value}", name.replace('_', "-"))]);
        let change = change.map_err(|error| match error.kind() {
            ErrorKind::UnknownArgument => anyhow!("{name} is not a setting; see /help"),
            _ => shorten(&error),
        })?;
        check_thinking(&self.model, change.thinking)?;
        self.sampling = change.sampling.over(self.sampling.clone())?;
        self.max_tokens = change.max_new_tokens.or(self.max_tokens);
        self.thinking = change.thinking.or(self.thinking);
        Ok(())
    }

    pub(crate) fn check_takes_system(&self) -> Result<()> {
        if self.model.chat_template().is_none() {
            bail!("a system message needs a chat template, and this model has none");
        }
        Ok(())
    }

    /// The prompt for a conversation of one message.
    pub(crate) fn first_prompt(&self, system: Option<&String>, text: &str) -> Result<Vec<u32>> {
        if system.is_some() {
            self.check_takes_system()?;
        }
        let prompt = if self.model.chat_template().is_some() {
            let system = system.into_iter().map(Message::system);
            self.chat_prompt(system.chain([Message::user(text)]).collect())
        } else {
            self.raw_prompt(text.to_owned())
        };
        Ok(self.model.encode(&prompt)?)
    }

    /// The prompt for a model without a chat template.
    pub(crate) fn raw_prompt(&self, text: String) -> Prompt {
        if self.parses_special { Prompt::Special(text) } else { Prompt::Text(text) }
    }

    /// The prompt for a model with a chat template.
    pub(crate) fn chat_prompt(&self, messages: Vec<Message>) -> Prompt {
        let mut conversation = Conversation::from(messages);
        if let Some(thinking) = self.thinking {
            let is_on = thinking == Switch::On;
            conversation.variables.insert(ENABLE_THINKING.to_owned(), is_on.into());
        }
        Prompt::Chat(conversation)
    }

    /// A request for a reply to `prompt`, and what that reply starts with.
    pub(crate) fn request(&self, prompt: Vec<u32>) -> (Request, Opening) {
        let model = &self.model;
        let thinking = Thinking::after(model.chat_template(), &prompt, |id| model.token_bytes(id));
        let opening = Opening::new(thinking, self.schema.is_some(), self.sets_thought_apart);
        let mut request = Request::new(Prompt::Ids(prompt));
        request.sampling = self.sampling.clone();
        request.max_tokens = self.max_tokens;
        request.stop.clone_from(&self.stop);
        request.constraint = self.schema.as_ref().map(|schema| opening.constraint(schema));
        request.receipt = self.receipt_path.is_some();
        request.speculate = self.speculate;
        (request, opening)
    }

    /// The file for the next reply's receipt, if one is wanted.
    pub(crate) fn receipt_file(&mut self) -> Result<Option<Output>> {
        match self.first_receipt.take() {
            Some(first) => Ok(Some(first)),
            None => start_receipt(self.receipt_path.as_deref()),
        }
    }
}

fn check_thinking(model: &Model, thinking: Option<Switch>) -> Result<()> {
    let has_switch = model.chat_template().is_some_and(|it| it.contains(ENABLE_THINKING));
    if thinking.is_some() && !has_switch {
        bail!("--thinking needs a chat template that takes {ENABLE_THINKING}");
    }
    Ok(())
}

fn start_receipt(path: Option<&Path>) -> Result<Option<Output>> {
    path.map(|path| Output::create("--receipt", path)).transpose()
}
