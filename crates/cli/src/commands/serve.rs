//! `trefoil serve`.

use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use trefoil_server::{Config, ServedModel, Server};

use crate::environment;
use crate::flags::{RunFlags, count, path, read_template, up_to};
use crate::process::usage;
use crate::source::{BUILT_IN_NAME, ModelSource};
use crate::terminal::note;

const EXAMPLES: &str = "\
Examples:
  trefoil serve
  trefoil serve --model HuggingFaceTB/SmolLM2-135M-Instruct
  trefoil serve --model a.gguf --alias small --model b.gguf --alias large --memory 8000";

const MAX_PARALLEL: usize = 1024;
const KEY_VARIABLE: &str = "TREFOIL_API_KEY";

/// Serve the OpenAI API and a chat page
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A GGUF file, a Hugging Face model folder or a hub name; may be repeated, and the first is
    /// the default [default: $BITNET_GGUF, or a tiny built-in model]
    #[arg(short, long, value_parser = path())]
    model: Vec<PathBuf>,
    /// What requests call a model, one for each --model in order [default: its file, folder or hub
    /// name]
    #[arg(long, value_name = "NAME")]
    alias: Vec<String>,
    /// auto (each model's own, if any), raw (none), llama3-chat, or a Jinja file
    #[arg(long, value_name = "NAME|FILE", default_value = "auto", value_parser = path())]
    template: PathBuf,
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
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Another site whose pages may call, such as https://app.example; may be repeated, or *
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Vec<String>,
    /// The most replies that a model writes together
    #[arg(long, value_name = "N", value_parser = up_to::<MAX_PARALLEL>)]
    #[arg(default_value_t = Config::default().options.parallel)]
    parallel: NonZeroUsize,
    /// The most replies that wait for a model; the next request gets 503
    #[arg(long, value_name = "N", value_parser = count)]
    #[arg(default_value_t = Config::default().options.max_waiting)]
    max_waiting: usize,
    /// Memory for each model's KV caches and remembered prefixes [default: --parallel contexts,
    /// within half of what is free]
    #[arg(long, value_name = "MB", value_parser = megabytes)]
    cache_memory: Option<usize>,
    /// Memory for all loaded models and their caches; idle ones are unloaded to stay within it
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
    #[command(flatten)]
    run: RunFlags,
}

fn host(text: &str) -> Result<IpAddr, &'static str> {
    match text {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => text.parse().map_err(|_| "must be an IP address, such as 127.0.0.1, 0.0.0.0 or ::1"),
    }
}

fn megabytes(text: &str) -> Result<usize, &'static str> {
    Ok(crate::flags::positive(text)?.get().saturating_mul(1_000_000))
}

pub(super) fn run(args: Args) -> Result<()> {
    let config = args.config()?;
    if config.api_key.is_none() && !args.host.is_loopback() {
        note("warning: anyone who can reach this --host can use the server; set --api-key");
    }
    let models = args.models()?;
    let names: Vec<_> = models.iter().map(|(name, _)| name.clone()).collect();
    let server = Server::bind(config, models.into_iter().map(serve).collect())?;
    server.stop_on_sigterm()?;
    note(format!("Listening on http://{}", server.address()));
    Ok(server.run(|| note(format!("Ready, with {}", names.join(", "))))?)
}

impl Args {
    fn config(&self) -> Result<Config> {
        let mut config = Config::default();
        config.address = SocketAddr::new(self.host, self.port);
        config.api_key = self.api_key()?;
        config.allowed_hosts.clone_from(&self.allow_host);
        config.allowed_origins.clone_from(&self.allow_origin);
        config.options = self.run.options()?;
        config.options.template = read_template(&self.template).context("--template")?;
        config.options.parallel = self.parallel;
        config.options.max_waiting = self.max_waiting;
        config.options.cache_bytes = self.cache_memory;
        config.seed = environment::seed()?;
        config.memory_bytes = self.memory;
        config.idle_timeout =
            (self.idle_timeout > 0).then(|| Duration::from_secs(self.idle_timeout));
        config.request_timeout = Duration::from_secs(self.request_timeout.into());
        config.client_timeout = Duration::from_secs(self.client_timeout.into());
        Ok(config)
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
    fn models(&self) -> Result<Vec<(String, ModelSource)>> {
        let given: Vec<_> = match &self.model[..] {
            [] => vec![environment::model()],
            models => models.iter().cloned().map(Some).collect(),
        };
        let (aliases, models) = (self.alias.len(), given.len());
        if aliases > 0 && aliases != models {
            return Err(usage(format!("--alias must be given {models} times, not {aliases}")));
        }
        let locate = |(index, model): (usize, &Option<PathBuf>)| {
            let source = ModelSource::or_default(model.as_deref())?;
            if let ModelSource::Path(path) = &source {
                path.metadata().with_context(|| format!("--model {}", path.display()))?;
            }
            let alias = self.alias.get(index).cloned();
            Ok((alias.unwrap_or_else(|| default_name(model.as_deref())), source))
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

fn serve((name, source): (String, ModelSource)) -> ServedModel {
    ServedModel::new(name, move |options| {
        let typed = |error: anyhow::Error| error.downcast::<trefoil::Error>();
        let model = source.load(options).map_err(typed);
        model.map_err(|error| error.unwrap_or_else(|other| trefoil::Error::Load(other.into())))
    })
}
