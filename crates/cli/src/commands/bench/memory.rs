//! This process's memory, in bytes, where the system tells.

/// The most that has been resident at once, mapped files included.
#[cfg(not(target_os = "macos"))]
pub(super) fn peak_resident() -> Option<usize> {
    // Not `getrusage`, whose figure on Linux starts from the parent process's.
    status_field("VmHWM:")
}

/// The most that has been resident at once, mapped files included.
#[cfg(target_os = "macos")]
pub(super) fn peak_resident() -> Option<usize> {
    use nix::sys::resource::{UsageWho, getrusage};
    getrusage(UsageWho::RUSAGE_SELF).ok()?.max_rss().try_into().ok()
}

/// What is resident now, apart from mapped files.
pub(super) fn own() -> Option<usize> {
    status_field("RssAnon:")
}

fn status_field(name: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(name))?;
    Some(kibibytes.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}
