//! The server's flags, and the configuration and models that they name.

use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use trefoil::Template;
use trefoil_files::FileError;
use trefoil_server::{Config, Log, Memory};

use crate::error::usage;
use crate::flags::{RunFlags, count, path, up_to};
use crate::source::{BUILT_IN_NAME, ModelSource, Purpose};
use crate::{environment, input};

const EXAMPLES: &str = "\
Examples:
  trefoil serve
  trefoil serve --model HuggingFaceTB/SmolLM2-135M-Instruct
  trefoil serve --model a.gguf --alias small --model b.gguf --alias large --memory 8000";

const MAX_PARALLEL: usize = 1024;
const KEY_VARIABLE: &str = "TREFOIL_API_KEY";

/// Serve OpenAI's and Anthropic's APIs, and a chat page
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A GGUF file, a Hugging Face model folder or a hub name; may be repeated, and the first is
    /// the default [default: $TREFOIL_MODEL, $BITNET_GGUF, or a tiny built-in model]
    #[arg(short, long, value_parser = path())]
    model: Vec<PathBuf>,
    /// What requests call a model, one for each --model in order [default: its file, folder or hub
    /// name]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    alias: Vec<String>,
    /// auto (each model's own, if any), raw (none), llama3-chat, or a Jinja file; once for all
    /// models, or once for each --model in order
    #[arg(long, value_name = "NAME|FILE", default_value = "auto", value_parser = path())]
    template: Vec<PathBuf>,
    /// The day that a chat template is told, so that a seeded chat does not depend on it [default:
    /// today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    date: Option<String>,
    /// Write every reply's receipt into this folder; receipts hold prompts and replies
    #[arg(long, value_name = "DIR", value_parser = path())]
    receipts: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, default_value_t = Config::default().address.ip(), value_parser = host)]
    host: IpAddr,
    /// The port; 0 takes any free one
    #[arg(long, default_value_t = Config::default().address.port())]
    port: u16,
    /// The bearer token that requests must carry [default: $TREFOIL_API_KEY, or none]
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// A name that the Host header may have, besides localhost; may be repeated, or *
    #[arg(long, value_name = "NAME", value_parser = host_name)]
    allow_host: Vec<String>,
    /// Another site whose pages may call, such as https://app.example; may be repeated, or *
    #[arg(long, value_name = "ORIGIN", value_parser = origin)]
    allow_origin: Vec<String>,
    /// The most replies that a model writes together
    #[arg(long, value_name = "N", value_parser = up_to::<MAX_PARALLEL>)]
    #[arg(default_value_t = Config::default().options.parallel)]
    parallel: NonZeroUsize,
    /// The most replies that wait for a model; the next request gets 503
    #[arg(long, value_name = "N", value_parser = count)]
    #[arg(default_value_t = Config::default().max_waiting)]
    max_waiting: usize,
    /// Memory for each model's KV caches and remembered prefixes [default: --parallel contexts,
    /// but beyond the first at most half of what is free]
    #[arg(long, value_name = "MB", value_parser = megabytes)]
    cache_memory: Option<usize>,
    /// Memory for all loaded models and their caches; idle ones are unloaded to stay within it
    /// [default: what is free at the start]
    #[arg(long, value_name = "MB", value_parser = megabytes)]
    memory: Option<usize>,
    /// Unload a model that has been idle for this long; 0 never does
    #[arg(long, value_name = "SECONDS")]
    #[arg(default_value_t = Config::default().idle_timeout.map_or(0, |time| time.as_secs()))]
    idle_timeout: u64,
    /// End a request after this long, its wait included
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(default_value_t = Config::default().request_timeout.as_secs() as u32)]
    request_timeout: u32,
    /// Drop a client that takes this long to send its request, or to read any of the reply
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(default_value_t = Config::default().client_timeout.as_secs() as u32)]
    client_timeout: u32,
    /// Do not log a line for each request
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    pub(super) run: RunFlags,
}

fn host(text: &str) -> Result<IpAddr, &'static str> {
    match text {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => text.parse().map_err(|_| "must be an IP address, such as 127.0.0.1, 0.0.0.0 or ::1"),
    }
}

/// Refuses what no `Host` header could match.
fn host_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte);
    match text == "*" || (!text.is_empty() && text.bytes().all(is_plain)) {
        true => Ok(text.to_owned()),
        false => Err("must be one name, such as llm.example or llm.example:8080, or *"),
    }
}

/// Refuses what no `Origin` header could match.
fn origin(text: &str) -> Result<String, &'static str> {
    let text = text.strip_suffix('/').unwrap_or(text);
    let is_site = |(_, site): (_, &str)| site != "*" && host_name(site).is_ok();
    // A page from a file has the origin `null`.
    match matches!(text, "*" | "null") || text.split_once("://").is_some_and(is_site) {
        true => Ok(text.to_owned()),
        false => Err("must be one scheme and host, such as http://localhost:3000, or *"),
    }
}

fn megabytes(text: &str) -> Result<usize, &'static str> {
    Ok(crate::flags::positive(text)?.get().saturating_mul(1_000_000))
}

impl Args {
    pub(super) fn config(&self, log: Log) -> Result<Config> {
        let mut options = self.run.options()?;
        options.date.clone_from(&self.date);
        options.parallel = self.parallel;
        options.cache_bytes = self.cache_memory;
        Ok(Config {
            address: SocketAddr::new(self.host, self.port),
            api_key: self.api_key()?,
            allowed_hosts: self.allow_host.clone(),
            allowed_origins: self.allow_origin.clone(),
            options,
            max_waiting: self.max_waiting,
            seed: environment::seed()?,
            memory: self.memory.map_or_else(|| Config::default().memory, Memory::Budget),
            idle_timeout: (self.idle_timeout > 0).then(|| Duration::from_secs(self.idle_timeout)),
            request_timeout: Duration::from_secs(self.request_timeout.into()),
            client_timeout: Duration::from_secs(self.client_timeout.into()),
            receipts: self.receipts.clone(),
            log: Some(log),
            logs_requests: !self.quiet,
        })
    }

    /// One for each model.
    pub(super) fn templates(&self) -> Result<Vec<Template>> {
        let models = self.model.len().max(1);
        let read = |choice: &PathBuf| input::template(choice).context("--template");
        match &self.template[..] {
            each if each.len() == models => each.iter().map(read).collect(),
            // As for any flag, the last counts.
            [.., last] if models == 1 || self.template.len() == 1 => Ok(vec![read(last)?; models]),
            each => Err(usage(format!(
                "--template must be given once or {models} times, not {}",
                each.len()
            ))),
        }
    }

    /// An empty key is a mistake, such as an unset shell variable, and must not open the server.
    fn api_key(&self) -> Result<Option<String>> {
        let from_environment = || Some(env::var_os(KEY_VARIABLE)?.to_string_lossy().into_owned());
        match self.api_key.clone().or_else(from_environment) {
            Some(key) if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err(usage(format!(
                    "--api-key or {KEY_VARIABLE} must be one or more ASCII characters, without spaces"
                )))
            }
            key => Ok(key),
        }
    }

    /// Downloads what is not here yet, so that no request waits for that.
    pub(super) fn models(&self) -> Result<Vec<(String, ModelSource)>> {
        let given: Vec<_> = match &self.model[..] {
            [] => vec![environment::model()],
            models => models.iter().cloned().map(Some).collect(),
        };
        let aliases = self.alias.len();
        let models = given.len();
        if aliases > 0 && aliases != models {
            return Err(usage(format!("--alias must be given {models} times, not {aliases}")));
        }
        let locate = |(index, model): (usize, &Option<PathBuf>)| {
            // Only the first model must load for the server to start.
            let purpose = if index == 0 { Purpose::Run } else { Purpose::Keep };
            let source = ModelSource::or_default(model.as_deref(), purpose)?;
            if let ModelSource::Path(path) = &source {
                path.metadata().map_err(|cause| FileError::reading(path, cause))?;
            }
            let alias = self.alias.get(index).cloned();
            Ok((
                alias.unwrap_or_else(|| default_name(model.as_deref())),
                self.run.converted(&source)?,
            ))
        };
        given.iter().enumerate().map(locate).collect()
    }
}

/// A hub name as it was typed, and a file or folder without the way to it.
fn default_name(model: Option<&Path>) -> String {
    let Some(model) = model else { return BUILT_IN_NAME.to_owned() };
    let name = model.file_name().filter(|_| model.exists()).unwrap_or(model.as_os_str());
    let name = name.to_string_lossy();
    name.strip_suffix(".gguf").filter(|_| model.is_file()).unwrap_or(&name).to_owned()
}
