//! Living within `ulimit -v`.

#![allow(unsafe_code)]

use nix::libc;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// glibc sets aside 64 MB of addresses for each thread that allocates. Under a limit on addresses
/// those would take the caches' room, so the threads then share one heap.
pub(super) fn spare() {
    if getrlimit(Resource::RLIMIT_AS).is_ok_and(|(soft, _)| soft != RLIM_INFINITY) {
        // SAFETY: it only sets a number, and no other thread exists yet.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
