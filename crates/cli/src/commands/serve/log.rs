//! A log that never holds the server up.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use trefoil_server::Log;

use crate::terminal::note;

const MAX_WAITING_LINES: usize = 1024;
const LOG_PATIENCE: Duration = Duration::from_millis(200);

/// Lines go to stderr from a thread of their own. If nobody reads that, they are dropped, and the
/// server goes on. Also returns what waits, briefly, for the last of them.
pub(super) fn start() -> Result<(Log, impl FnOnce())> {
    let (sender, lines) = mpsc::sync_channel::<Option<String>>(MAX_WAITING_LINES);
    let (is_writing, has_ended) = mpsc::channel::<()>();
    thread::Builder::new().name("trefoil-log".to_owned()).spawn(move || {
        let _is_writing = is_writing;
        lines.into_iter().map_while(|line| line).for_each(note);
    })?;
    let last = sender.clone();
    let flush = move || {
        let _ = last.try_send(None);
        let _ = has_ended.recv_timeout(LOG_PATIENCE);
    };
    Ok((Arc::new(move |line| _ = sender.try_send(Some(line))), flush))
}
