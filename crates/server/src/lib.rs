//! OpenAI's and Anthropic's APIs over [`trefoil`]. This crate is HTTP only: batching, caches and sampling are the
//! engine's. It is internal to Trefoil: only the `trefoil` crate promises a stable Rust API.
//!
//! ```no_run
//! use trefoil_server::{Config, ServedModel, Server};
//!
//! let model = ServedModel::new("bitnet", |options| options.load("bitnet.gguf"));
//! let server = Server::bind(Config::default(), vec![model])?;
//! server.run(|| eprintln!("ready"))?;
//! # Ok::<(), trefoil_server::Error>(())
//! ```
//!
//! A request passes through `listen` (connections), `guard` (who may ask), `routes`, `api` (its
//! JSON), `pool` (its model) and `reply` (the engine's events, as each API's objects).

#![forbid(unsafe_code)]

mod api;
mod archive;
mod config;
mod error;
mod guard;
mod listen;
mod log;
mod metrics;
mod page;
mod pool;
mod reply;
mod routes;

pub use config::{Config, Log, Memory, ServedModel};
pub use error::Error;
pub use listen::{Server, Stopper};
