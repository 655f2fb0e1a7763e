//! How the process ends: by itself, with an error, or on a signal.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod address_space;
mod exit;
pub(crate) mod interrupt;
#[cfg(unix)]
mod signals;

use anyhow::{Context, Result};

pub(crate) use self::exit::{conclude, explain, temporary_files};
#[cfg(unix)]
pub(crate) use self::signals::on_sigterm;

/// Only Unix has that signal.
#[cfg(not(unix))]
pub(crate) fn on_sigterm(_action: impl Fn() + Send + Sync + 'static) {}

/// Comes before all else. Makes Ctrl-C, `kill` and a model file that shrinks end the process in good order.
pub(crate) fn prepare() -> Result<()> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    address_space::spare();
    #[cfg(unix)]
    let caught = signals::catch();
    #[cfg(not(unix))]
    let caught = ctrlc::set_handler(interrupt::respond);
    caught.context("cannot handle signals")
}
