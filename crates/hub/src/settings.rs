//! The settings, and the environment variables that give them.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use trefoil_files::{FileError, expand_home, read_text};

use crate::HubError;
use crate::proxy::Proxies;

const MAX_TOKEN_FILE_BYTES: u64 = 64 << 10;

/// What to do, before its weights are downloaded, about a model that the loader would refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsupported {
    /// Fail with [`HubError::Unsupported`].
    Refuse,
    /// Report [`Progress::Unsupported`](crate::Progress::Unsupported), and go on.
    Warn,
    /// Do not look.
    Ignore,
}

/// Where the hub and the cache are, and how patient to be.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The folder that holds the `models--owner--repo` folders.
    pub cache: PathBuf,
    /// The hub's address.
    pub endpoint: String,
    /// Sent to the endpoint's own scheme, host and port, and nowhere else.
    pub token: Option<String>,
    /// Use the cache alone.
    pub offline: bool,
    /// How long a connection may stay silent.
    pub timeout: Duration,
    /// The wait before the first of four retries. It doubles each time.
    pub retry_delay: Duration,
    /// What to do about a model that cannot run.
    pub unsupported: Unsupported,
    /// Whether a pull hashes the files that are cached, and downloads again those that are damaged.
    pub verifies: bool,
    /// Whether the user has forbidden sending a token.
    pub(crate) withholds_token: bool,
    pub(crate) proxies: Proxies,
}

impl Settings {
    /// The public hub, with no token and no proxy.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        Self {
            cache: cache.into(),
            endpoint: "https://huggingface.co".to_owned(),
            token: None,
            offline: false,
            timeout: Duration::from_secs(30),
            retry_delay: Duration::from_millis(500),
            unsupported: Unsupported::Refuse,
            verifies: false,
            withholds_token: false,
            proxies: Proxies::default(),
        }
    }

    /// Reads `huggingface_hub`'s variables, with its meanings and its order of precedence, and the
    /// proxy variables. An empty variable counts as unset.
    pub fn from_env() -> Result<Self, HubError> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// [`from_env`](Self::from_env), with `lookup` in place of the environment.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, HubError> {
        let value = |name| lookup(name).filter(|value| !value.is_empty());
        let path = |name| value(name).map(expand_home);
        let text = |name| value(name).map(|value| value.to_string_lossy().trim().to_owned());
        let bad = |variable, problem| HubError::Setting { variable, problem };
        let switch = |name| text(name).map(|flag| read_switch(name, &flag));

        let caches = path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches?.join("huggingface")));
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        let cache = path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).or(in_home("hub"));
        let homeless = || bad("HF_HOME", "must be set: this user has no home folder".to_owned());
        let mut settings = Self::new(cache.ok_or_else(homeless)?);

        settings.endpoint = text("HF_ENDPOINT").unwrap_or(settings.endpoint);
        settings.proxies = Proxies::read(text);
        // To `huggingface_hub` a token in a variable is implicit too.
        settings.withholds_token = switch("HF_HUB_DISABLE_IMPLICIT_TOKEN").unwrap_or(Ok(false))?;
        let token = text("HF_TOKEN").or(text("HUGGING_FACE_HUB_TOKEN"));
        settings.token = match (token, path("HF_TOKEN_PATH").or(in_home("token"))) {
            _ if settings.withholds_token => None,
            (None, Some(file)) => read_token(&file)?,
            (token, _) => token,
        }
        .filter(|token| !token.is_empty());
        let offline = switch("HF_HUB_OFFLINE").or(switch("TRANSFORMERS_OFFLINE"));
        settings.offline = offline.unwrap_or(Ok(false))?;
        if let Some(seconds) = text("HF_HUB_DOWNLOAD_TIMEOUT") {
            let Ok(seconds @ 1..) = seconds.parse::<u32>() else {
                let problem = format!("is {seconds:?}, but must be a number of seconds, from 1");
                return Err(bad("HF_HUB_DOWNLOAD_TIMEOUT", problem));
            };
            settings.timeout = Duration::from_secs(seconds.into());
        }
        Ok(settings)
    }
}

fn read_switch(variable: &'static str, flag: &str) -> Result<bool, HubError> {
    match flag.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => {
            let problem = format!("is {flag:?}, but must be 1 or 0");
            Err(HubError::Setting { variable, problem })
        }
    }
}

fn read_token(file: &Path) -> Result<Option<String>, HubError> {
    match read_text(file, MAX_TOKEN_FILE_BYTES) {
        Ok(token) => Ok(Some(token.trim().to_owned())),
        // In a shared HF_HOME the token is another user's, and private.
        Err(FileError::Missing(_) | FileError::Denied(_)) => Ok(None),
        Err(error) => Err(HubError::Setting {
            variable: "HF_TOKEN",
            problem: format!("is unset, and the token file is unusable: {error}"),
        }),
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("cache", &self.cache)
            .field("endpoint", &self.endpoint)
            .field("token", &self.token.as_ref().map(|_| "hidden"))
            .field("offline", &self.offline)
            .finish_non_exhaustive()
    }
}
