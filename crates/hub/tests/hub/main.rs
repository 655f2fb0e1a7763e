//! The hub client, against a mock of the hub on loopback.

mod caching;
mod checking;
mod choosing;
mod failures;
#[cfg(unix)]
mod inventory;
mod mock;
#[cfg(unix)]
mod processes;
mod proxies;
mod settings;
