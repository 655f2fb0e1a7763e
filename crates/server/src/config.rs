//! What a server is told before it starts.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use trefoil::{Model, ModelOptions, Task};

/// A server's settings. The defaults suit one machine's own programs.
#[derive(Clone)]
pub struct Config {
    /// Where to listen. Port 0 takes any free one.
    pub address: SocketAddr,
    /// The bearer token that requests must carry.
    pub api_key: Option<String>,
    /// Names that a `Host` header may have, besides loopback's. `*` allows all.
    pub allowed_hosts: Vec<String>,
    /// The origins of other sites' pages that may call the API. `*` allows all.
    pub allowed_origins: Vec<String>,
    /// How each model is loaded.
    pub options: ModelOptions,
    /// The replies that may wait for each model, beyond those that it runs together.
    pub max_waiting: usize,
    /// The seed of requests that give none. By default each gets a random one.
    pub seed: Option<u64>,
    /// For the weights and caches of all loaded models together.
    pub memory: Memory,
    /// A model that nobody has used for this long is unloaded.
    pub idle_timeout: Option<Duration>,
    /// The time for a request, its wait in the queue included.
    pub request_timeout: Duration,
    /// The time for a client to send its headers, to send its body, or to read some of a reply.
    pub client_timeout: Duration,
    /// A folder for the receipt of every reply. It is made if need be.
    pub receipts: Option<PathBuf>,
    /// Where failures are told that no client hears of.
    pub log: Option<Log>,
    /// Whether that also gets a line for each request.
    pub logs_requests: bool,
}

/// Takes a line. It must not block.
pub type Log = Arc<dyn Fn(String) + Send + Sync>;

/// The bytes within which idle models are unloaded to make room for another.
#[derive(Clone, Copy)]
pub enum Memory {
    /// What the system had free at the start; a later figure would count mapped weights as free.
    /// Caches count at their current size, and no model is refused. Where they would outgrow this,
    /// remembered prefixes give way, and then new replies.
    Available(usize),
    /// The user's limit. Caches count as large as they may grow, and a model beyond it is refused.
    Budget(usize),
}

impl Config {
    /// Whether only this machine can connect.
    pub fn is_on_loopback(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 8080).into(),
            api_key: None,
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            options: ModelOptions::default(),
            max_waiting: 64,
            seed: None,
            memory: Memory::Available(trefoil::available_memory().unwrap_or(usize::MAX)),
            idle_timeout: Some(Duration::from_secs(900)),
            request_timeout: Duration::from_secs(600),
            client_timeout: Duration::from_secs(30),
            receipts: None,
            log: None,
            logs_requests: true,
        }
    }
}

type Loader = dyn Fn(&ModelOptions) -> trefoil::Result<Model> + Send + Sync;

/// A model on offer.
pub struct ServedModel {
    pub(crate) name: String,
    pub(crate) load: Box<Loader>,
    pub(crate) tasks: Option<Vec<Task>>,
}

impl ServedModel {
    /// Requests choose it by `name`. `load` may block, and is called again after each unloading.
    pub fn new(
        name: impl Into<String>,
        load: impl Fn(&ModelOptions) -> trefoil::Result<Model> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), load: Box::new(load), tasks: None }
    }

    /// Says what the model can do. Without this, the server knows that only after loading it.
    pub fn with_tasks(self, tasks: Vec<Task>) -> Self {
        Self { tasks: Some(tasks), ..self }
    }
}
