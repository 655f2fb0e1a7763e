//! Resolves Hugging Face model names to local paths, downloading what is missing.
//!
//! Files go into the standard cache, so `huggingface_hub` and Trefoil share downloads. They are
//! resumed if interrupted, checked against the hub's hashes, and appear only when complete.
//! The loader judges a model by its `config.json` or GGUF headers before its weights are fetched.
//! Nothing is printed: a callback hears of [`Progress`], and can cancel.
//!
//! This crate is internal to Trefoil: only the `trefoil` crate promises a stable API.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//! use trefoil_hub::{Hub, Settings};
//!
//! let hub = Hub::new(Settings::from_env()?)?;
//! let name = "microsoft/bitnet-b1.58-2B-4T-gguf".parse()?;
//! let path = hub.resolve(&name, |_progress| ControlFlow::Continue(()))?;
//! # Ok::<(), trefoil_hub::HubError>(())
//! ```

#![forbid(unsafe_code)]

mod cache;
mod download;
mod error;
mod header;
mod http;
mod inventory;
mod leftovers;
mod listing;
mod name;
mod progress;
mod proxy;
mod resolve;
mod safe_names;
mod select;
mod settings;

pub use error::HubError;
pub use inventory::{Cached, cached_models, remove_model};
pub use name::ModelName;
pub use progress::Progress;
pub use resolve::Hub;
pub use settings::{Settings, Unsupported};
