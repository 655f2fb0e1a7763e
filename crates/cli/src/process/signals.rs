//! The Unix signals that would otherwise end the process without a message or a clean-up.
//!
//! A signal handler may do almost nothing, so signal-hook's only wakes a thread that does the rest.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;
use std::{io, process, thread};

use nix::sys::signal::{SigHandler, Signal};
use signal_hook::consts::{SIGBUS, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level;

use super::exit::{FAILED, exit_now, remove_temporary_files};
use super::interrupt;
use crate::terminal::note;

/// Reading a page that a mapped file has lost raises `SIGBUS`.
const CUT_SHORT: &str = "error: the model's file was cut short, or became unreadable, while in \
    use; restore it, and replace a model by renaming (mv), not by writing over it (cp)";

static ON_SIGTERM: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// From now on, SIGTERM runs `action` instead of ending the process.
pub(crate) fn on_sigterm(action: impl Fn() + Send + Sync + 'static) {
    let _ = ON_SIGTERM.set(Box::new(action));
}

pub(super) fn catch() -> io::Result<()> {
    // A write beyond `ulimit -f` then fails, as one to a full disk does.
    ignore(Signal::SIGXFSZ)?;
    // Removes Rust's own handler, which signal-hook would call first, and which would restore the
    // default action: to die.
    ignore(Signal::SIGBUS)?;
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGBUS])?;
    // Returning from SIGBUS would repeat the faulting read, so that thread waits for the exit.
    // SAFETY: `pause` is async-signal-safe.
    unsafe {
        low_level::register(SIGBUS, || {
            loop {
                nix::unistd::pause();
            }
        })
    }?;
    let under_nohup = ignore(Signal::SIGHUP)?;
    if !under_nohup {
        signals.add_signal(SIGHUP)?;
    }
    let listen = move || signals.forever().for_each(respond);
    thread::Builder::new().name("signals".to_owned()).spawn(listen)?;
    Ok(())
}

/// Returns whether it was ignored already.
fn ignore(signal: Signal) -> nix::Result<bool> {
    // SAFETY: this installs no handler, and the previous one is never called.
    let previous = unsafe { nix::sys::signal::signal(signal, SigHandler::SigIgn) }?;
    Ok(matches!(previous, SigHandler::SigIgn))
}

fn respond(signal: c_int) {
    match (signal, ON_SIGTERM.get()) {
        (SIGINT, _) => interrupt::respond(),
        (SIGBUS, _) => {
            note(CUT_SHORT);
            exit_now(FAILED)
        }
        (SIGTERM, Some(action)) => action(),
        _ => die_of(signal),
    }
}

/// Dying of the signal itself tells our parent what happened.
fn die_of(signal: c_int) -> ! {
    let _no_more = remove_temporary_files();
    // The first process of a container cannot, and signal-hook would abort instead.
    if process::id() != 1 {
        let _ = low_level::emulate_default_handler(signal);
    }
    process::exit(128 + signal)
}
