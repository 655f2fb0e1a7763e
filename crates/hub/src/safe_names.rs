//! Which names from the hub or from a user may become part of a path in the cache.

/// A split model's name is copied for each of up to 65,535 parts.
const MAX_PATH_BYTES: usize = 1024;

/// Whether `path` stays inside the folder that it is joined to, on every system, and is safe to
/// print. Windows drops a name's last dots and spaces, so they count for nothing.
pub(crate) fn is_safe_path(path: &str) -> bool {
    path.len() <= MAX_PATH_BYTES
        && !path.contains(|c: char| c.is_control() || c == '\\' || c == ':')
        && path.split('/').all(|name| !name.trim_end_matches(['.', ' ']).is_empty())
}

pub(crate) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

pub(crate) fn is_commit(text: &str) -> bool {
    is_hex(text, 40)
}
