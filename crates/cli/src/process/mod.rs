//! How the process ends: by itself, with an error, or on a signal.

#[cfg(unix)]
mod bus_error;
mod exit;
pub(crate) mod interrupt;

use anyhow::{Context, Result};

pub(crate) use self::exit::{Ending, conclude, explain, refuse_arguments, temporary_files, usage};

/// Makes Ctrl-C, and a model file that shrinks, end the process in good order.
pub(crate) fn catch_signals() -> Result<()> {
    #[cfg(unix)]
    bus_error::catch().context("cannot handle bus errors")?;
    interrupt::catch().context("cannot handle Ctrl-C")
}
