//! A model file that is cut short while it is mapped: reading a lost page raises `SIGBUS`.
//!
//! A signal handler may do almost nothing, so this one wakes a thread that does the rest.

#![allow(unsafe_code)]

use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::thread;

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use super::exit::{FAILED, exit_now};
use crate::terminal::note;

const MESSAGE: &str = "error: the model's file was cut short, or became unreadable, while in use; \
    restore it, and replace a model by renaming (mv), not by writing over it (cp)";

/// The writing end of the pipe on which the reporting thread waits.
static ALARM: AtomicI32 = AtomicI32::new(-1);

pub(super) fn catch() -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    ALARM.store(writer.into_raw_fd(), SeqCst);
    thread::Builder::new().name("bus-error".to_owned()).spawn(move || {
        if reader.read_exact(&mut [0]).is_ok() {
            note(MESSAGE);
            exit_now(FAILED);
        }
    })?;
    let action = SigAction::new(SigHandler::Handler(sound), SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: the handler reads an atomic and calls only `write` and `pause`, which are
    // async-signal-safe. The previous action is never used.
    unsafe { sigaction(Signal::SIGBUS, &action) }?;
    Ok(())
}

/// Never returns, because that would repeat the faulting read.
extern "C" fn sound(_signal: libc::c_int) {
    // SAFETY: the descriptor is never closed, and the buffer holds the one byte that is written.
    unsafe { libc::write(ALARM.load(SeqCst), b"!".as_ptr().cast(), 1) };
    loop {
        nix::unistd::pause();
    }
}
