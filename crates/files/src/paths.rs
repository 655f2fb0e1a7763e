//! Paths as users type them.

use std::path::{Path, PathBuf};

/// Replaces a leading `~` with the home folder, as a shell would have but for quotes or
/// `--flag=~/x`. Other paths, `~name` among them, come back unchanged.
pub fn expand_home(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Whether both paths lead to one readable file or folder, by whatever spelling or link.
pub fn same_file(a: impl AsRef<Path>, b: impl AsRef<Path>) -> bool {
    // The crate opens both paths, and opening a named pipe would wait for a writer.
    let can_open = |path: &Path| path.is_file() || path.is_dir();
    can_open(a.as_ref()) && can_open(b.as_ref()) && same_file::is_same_file(a, b).unwrap_or(false)
}
