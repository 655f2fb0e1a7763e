//! Ctrl-C. It ends the process at once, unless a command has another use for it.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::exit::{INTERRUPTED, exit_now};

type Action = Box<dyn FnOnce() + Send>;

fn diversion() -> MutexGuard<'static, Option<Action>> {
    static DIVERSION: Mutex<Option<Action>> = Mutex::new(None);
    DIVERSION.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Answers one Ctrl-C.
pub(super) fn respond() {
    let action = diversion().take();
    action.map_or_else(|| exit(), |action| action())
}

/// Ends the process as Ctrl-C does.
pub(crate) fn exit() -> ! {
    if io::stderr().is_terminal() {
        let _ = writeln!(io::stderr());
    }
    exit_now(INTERRUPTED)
}

/// While this lives, the next Ctrl-C runs an action. The one after that ends the process.
pub(crate) struct Diversion(());

impl Diversion {
    pub(crate) fn to(action: impl FnOnce() + Send + 'static) -> Self {
        *diversion() = Some(Box::new(action));
        Self(())
    }
}

impl Drop for Diversion {
    fn drop(&mut self) {
        *diversion() = None;
    }
}
