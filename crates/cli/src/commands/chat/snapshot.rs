//! The file beside a saved chat that spares computing the conversation again.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use trefoil::Sequence;

use crate::output::Output;

fn path_beside(chat: &Path) -> PathBuf {
    let mut name = chat.as_os_str().to_owned();
    name.push(".cache");
    name.into()
}

/// Replaces only an earlier snapshot.
pub(super) fn save(chat: &Path, sequence: &Sequence) -> Result<()> {
    let path = path_beside(chat);
    let is_ours = |mut file: File| {
        let mut start = vec![0; Sequence::SNAPSHOT_START.len()];
        file.read_exact(&mut start).is_ok() && start == Sequence::SNAPSHOT_START
    };
    ensure!(
        !path.exists() || path.is_file() && File::open(&path).is_ok_and(is_ours),
        "{}: exists and is not a chat's cache, so it was left alone",
        path.display()
    );
    Output::create("/save", &path)?.fill(|sink| sequence.save(sink)).map(drop)
}

/// Whether there was a snapshot that fits the sequence's model.
pub(super) fn restore(chat: &Path, sequence: &mut Sequence) -> bool {
    let path = path_beside(chat);
    path.is_file() && trefoil_files::map(&path).is_ok_and(|bytes| sequence.restore(&bytes))
}
