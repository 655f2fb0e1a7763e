//! Bytes that end where the address space does, as a file's last tensor may.

use std::ptr::null_mut;

/// A copy of some bytes, followed at once by a page that cannot be read.
pub(crate) struct Guarded {
    mapping: *mut u8,
    /// The length of the mapping, without the guard page.
    readable: usize,
    page: usize,
    len: usize,
}

impl Guarded {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        // SAFETY: the mapping is new and ours alone, and every offset lies within it.
        unsafe {
            let page = usize::try_from(libc::sysconf(libc::_SC_PAGESIZE)).unwrap();
            let len = bytes.len();
            let readable = bytes.len().next_multiple_of(page);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
            let mapping = libc::mmap(null_mut(), readable + page, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            assert_eq!(libc::mprotect(mapping, readable, libc::PROT_READ | libc::PROT_WRITE), 0);
            let mapping = mapping.cast::<u8>();
            mapping.add(readable - len).copy_from_nonoverlapping(bytes.as_ptr(), len);
            Self { mapping, readable, page, len }
        }
    }
}

impl AsRef<[u8]> for Guarded {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `new` wrote these bytes, and they stay mapped until `drop`.
        unsafe { std::slice::from_raw_parts(self.mapping.add(self.readable - self.len), self.len) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing borrows it any more.
        unsafe { libc::munmap(self.mapping.cast(), self.readable + self.page) };
    }
}
