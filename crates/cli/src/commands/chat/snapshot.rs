//! The file beside a saved chat that spares computing the conversation again.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use trefoil::Sequence;
use trefoil_files::FileError;

use crate::output::Output;

fn path_beside(chat: &Path) -> PathBuf {
    let mut name = chat.as_os_str().to_owned();
    name.push(".cache");
    name.into()
}

/// Replaces only an earlier snapshot. Without a sequence it removes that, which may be as private
/// as the chat that has been replaced.
pub(super) fn save(chat: &Path, sequence: Option<&Sequence>) -> Result<()> {
    let path = path_beside(chat);
    let is_ours = |file: File| {
        let mut start = Vec::new();
        let read = file.take(Sequence::SNAPSHOT_START.len() as u64).read_to_end(&mut start);
        read.is_ok() && Sequence::SNAPSHOT_START.starts_with(&start)
    };
    if path.is_file() && File::open(&path).is_ok_and(is_ours) {
        fs::remove_file(&path).map_err(|cause| FileError::writing(&path, cause))?;
    }
    let Some(sequence) = sequence else { return Ok(()) };
    ensure!(
        !path.exists(),
        "{}: exists and is not a chat's cache, so it was left alone",
        path.display()
    );
    // The new file takes the permissions of this empty one, and so of the chat.
    let stub =
        File::create_new(&path).and_then(|it| it.set_permissions(chat.metadata()?.permissions()));
    stub.map_err(|cause| FileError::writing(&path, cause))?;
    Output::create("/save", &path)?.fill(|sink| sequence.save(sink)).map(drop)
}

/// Whether there was a snapshot that fits the sequence's model.
pub(super) fn restore(chat: &Path, sequence: &mut Sequence) -> bool {
    let path = path_beside(chat);
    path.is_file() && trefoil_files::map(&path).is_ok_and(|bytes| sequence.restore(&bytes))
}
