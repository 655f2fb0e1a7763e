//! The signals other than Ctrl-C that would end the process without a word or a clean-up.
//!
//! A signal handler may do almost nothing, so ours wakes a thread that does the rest.

#![allow(unsafe_code)]

use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::thread;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal::{self, SIGBUS, SIGHUP, SIGTERM, SIGXFSZ};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, raise, sigaction};

use super::exit::{FAILED, exit_now, remove_temporary_files};
use crate::terminal::note;

/// Reading a page that a mapped file has lost raises `SIGBUS`.
const CUT_SHORT: &str = "error: the model's file was cut short, or became unreadable, while in \
    use; restore it, and replace a model by renaming (mv), not by writing over it (cp)";

/// The writing end of the pipe on which the thread waits.
static ALARM: AtomicI32 = AtomicI32::new(-1);
static ON_SIGTERM: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// From now on, SIGTERM runs `action` instead of ending the process.
pub(crate) fn on_sigterm(action: impl Fn() + Send + Sync + 'static) {
    let _ = ON_SIGTERM.set(Box::new(action));
}

pub(super) fn catch() -> io::Result<()> {
    let (mut reader, writer) = io::pipe()?;
    ALARM.store(writer.into_raw_fd(), SeqCst);
    thread::Builder::new().name("signals".to_owned()).spawn(move || {
        let mut number = [0];
        while reader.read_exact(&mut number).is_ok() {
            Signal::try_from(i32::from(number[0])).into_iter().for_each(respond);
        }
    })?;
    // A write beyond `ulimit -f` then fails, as one to a full disk does.
    set(SIGXFSZ, Response::Ignore)?;
    set(SIGBUS, Response::Wake)?;
    set(SIGTERM, Response::Wake)?;
    let under_nohup = matches!(set(SIGHUP, Response::Ignore)?, SigHandler::SigIgn);
    if !under_nohup {
        set(SIGHUP, Response::Wake)?;
    }
    Ok(())
}

fn respond(signal: Signal) {
    match (signal, ON_SIGTERM.get()) {
        (SIGBUS, _) => {
            note(CUT_SHORT);
            exit_now(FAILED)
        }
        (SIGTERM, Some(action)) => action(),
        _ => {
            let _no_more = remove_temporary_files();
            // Dying of the signal itself tells our parent what happened.
            let _ = set(signal, Response::Default).and_then(|_| raise(signal));
            // The first process of a container cannot.
            std::process::exit(128 + signal as i32)
        }
    }
}

enum Response {
    Default,
    Ignore,
    Wake,
}

/// Returns the previous handler.
fn set(signal: Signal, response: Response) -> nix::Result<SigHandler> {
    let handler = match response {
        Response::Default => SigHandler::SigDfl,
        Response::Ignore => SigHandler::SigIgn,
        Response::Wake => SigHandler::Handler(wake),
    };
    let action =
        SigAction::new(handler, SaFlags::SA_ONSTACK | SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: `wake` reads an atomic, restores `errno`, and calls only `write` and `pause`, which
    // are async-signal-safe. The previous handler is never called.
    Ok(unsafe { sigaction(signal, &action) }?.handler())
}

extern "C" fn wake(signal: libc::c_int) {
    let errno = Errno::last_raw();
    let number = [signal as u8];
    // SAFETY: the descriptor is never closed, and the buffer holds the one byte that is written.
    unsafe { libc::write(ALARM.load(SeqCst), number.as_ptr().cast(), 1) };
    // Returning would repeat the faulting read.
    if signal == libc::SIGBUS {
        loop {
            nix::unistd::pause();
        }
    }
    Errno::set_raw(errno);
}
